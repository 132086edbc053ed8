"""Checks at load that declared functions accept the arguments that drainpool will pass."""

import inspect
import re
from typing import Any, get_origin

from pool.errors import UsageError

_MODULE_HOOKS = {"start": ("run",), "on_event": ("run", "event"), "stop": ("run",)}


def is_async(function: Any) -> bool:
    """Return whether `function` is `async def`, also behind a decorator or as an object's `__call__`."""
    return callable(function) and any(
        map(inspect.iscoroutinefunction, (function, inspect.unwrap(function), type(function).__call__))
    )


def check_signature(label: str, function: Any, *parameters: str, has_input: bool = False) -> None:
    """Raise `UsageError` unless `function` can be called with exactly the positional `parameters`.

    The error names it `label`. With `has_input`, the error also explains how the submitted value is passed.
    """
    try:
        signature = inspect.signature(function, follow_wrapped=False)  # A decorator may supply further arguments.
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return
    try:
        signature.bind(*parameters)
    except TypeError as error:
        hint = ". The submitted value is run.input" if has_input else ""
        raise UsageError(
            f"{label} is called with ({', '.join(parameters)}), but takes ({', '.join(signature.parameters)}): "
            f"{error}; change its parameters{hint}"
        ) from None
    if "run" in parameters:
        _check_run_annotation(label, function, parameters.index("run"))


def check_module_signatures(label: str, module_class: type) -> None:
    """Raise `UsageError` unless the constructor and the hooks of `module_class` accept their arguments."""
    check_signature(f"the constructor of {label}", module_class)
    for name, parameters in _MODULE_HOOKS.items():
        if (hook := getattr(module_class, name, None)) is not None:
            is_unbound = inspect.isfunction(inspect.getattr_static(module_class, name, None))
            check_signature(f"{name}() of {label}", hook, *(("self", *parameters) if is_unbound else parameters))


def _check_run_annotation(label: str, function: Any, index: int) -> None:
    """Raise `UsageError` if parameter `index` is annotated `Run` in an async `function`, or `AsyncRun` otherwise."""
    parameters = list(inspect.signature(function).parameters.values())
    annotation = parameters[index].annotation if index < len(parameters) else None
    # The annotation is a string under `from __future__ import annotations`.
    text = annotation if isinstance(annotation, str) else getattr(get_origin(annotation) or annotation, "__name__", "")
    match = re.match(r"""['"]?(?:\w+\.)*(Run|AsyncRun)(?:['"[]|$)""", text)
    if match and match[1] == "Run" and is_async(function):
        raise UsageError(
            f"{label} is `async def`, so it receives an AsyncRun, not a Run; annotate it as AsyncRun and await "
            "calls such as run.checkpoint(), or make it a plain `def`"
        )
    if match and match[1] == "AsyncRun" and not is_async(function):
        raise UsageError(
            f"{label} is a plain `def`, so it receives a Run, not an AsyncRun; annotate it as Run, "
            "or make it `async def`"
        )
