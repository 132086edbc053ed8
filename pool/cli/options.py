"""The options and argument types that several verbs share."""

import sys
from typing import Any

import click

from pool.core import codec
from pool.core.validation import parse_duration
from pool.errors import UsageError


class DurationType(click.ParamType):  # type: ignore[type-arg]
    """Converts a duration such as `30` or `90m` to seconds."""

    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return parse_duration(value)
        except UsageError as error:
            self.fail(str(error), param, ctx)


DURATION = DurationType()
store_option = click.option(
    "--store", metavar="STORE", help="A directory or a postgresql:// URL. Default: $DRAINPOOL_STORE, or .drainpool."
)
host_option = click.option("--host", metavar="NAME", help="With PostgreSQL: go through this pool of this machine.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def parse_json_argument(text: str | None) -> Any:
    """Parse `text` as JSON, or parse stdin if `text` is "-". An omitted argument gives None."""
    if text is None:
        return None
    source = sys.stdin.buffer.read(codec.MAX_COMMIT_BYTES + 1) if text == "-" else text
    codec.check_size(len(source), "the value so far")
    try:
        return codec.parse_json(source, "the value")
    except UsageError as error:
        raise UsageError(f"""{error}. Text needs two sets of quotes, as in '"yes"'""") from None
