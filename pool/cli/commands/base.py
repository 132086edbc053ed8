"""The decorators that turn a function into a verb. The function's docstring is the verb's `--help` text."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from pool.cli.options import host_option, json_option, store_option
from pool.client.client import Client

VerbDecorator = Callable[[Callable[..., Any]], click.Command]


class Verb(click.Command):
    """A command that accepts a negative number, which is valid JSON, as an argument instead of as an option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.ignore_unknown_options = any(re.match(r"-\d", argument) for argument in args)
        return super().parse_args(ctx, args)


def define_verb(name: str, *, example: str) -> VerbDecorator:
    """Return a decorator that defines the verb `name`. Its help ends with a command line of the arguments `example`."""
    return click.command(name, cls=Verb, epilog=f"\b\nExample:\n  drainpool {name} {example}".rstrip())


def define_client_verb(name: str, *, example: str = "", has_json_option: bool = False) -> VerbDecorator:
    """Like `define_verb`, for a function whose first argument is a `Client` built from `--store` and `--host`.

    With `has_json_option`, the verb also takes `--json`, which the function receives as `as_json`.
    """

    def create_verb(function: Callable[..., Any]) -> click.Command:
        @wraps(function)
        def call_with_client(store: str | None, host: str | None, **arguments: Any) -> None:
            with Client(store, host=host) as client:
                function(client, **arguments)

        verb = define_verb(name, example=example)(call_with_client)
        if has_json_option:
            json_option(verb)
        store_option(verb)
        host_option(verb)
        return verb

    return create_verb
