"""The environment that a command inherits from the pool."""

import os
import re

_SECRET_VARIABLES = ("DRAINPOOL_STORE", "PGPASSWORD")
_URL_PASSWORD = re.compile(r"^(\w+://[^:@/]*):[^@/]*@")
_URL_PARAMETER_PASSWORD = re.compile(r"(?<=[?&])(?:ssl)?password=[^&]*&?")
_KEYWORD_PASSWORD = re.compile(r"(?:^|\s)(?:ssl)?password\s*=\s*(?:'(?:\\.|[^'])*'|(?:\\.|\S)*)")


def build_environment(store: str, overrides: dict[str, str]) -> dict[str, str]:
    """Return the pool's environment with `overrides`, and without the password of `store`, which a command may log.

    An override such as `PGPASSWORD = "$PGPASSWORD"` passes on the pool's own value.
    """
    environment = dict(os.environ)
    environment.pop("DRAINPOOL_FD", None)  # It may be inherited from an outer pool.
    if address := environment.get("DRAINPOOL_STORE"):
        environment["DRAINPOOL_STORE"] = _remove_password(address)
    if not os.path.isabs(store) and _remove_password(store) == store:  # so libpq takes the password from PGPASSWORD
        environment.pop("PGPASSWORD", None)
    for name, value in overrides.items():
        if name not in _SECRET_VARIABLES or value not in (f"${name}", f"${{{name}}}"):
            environment[name] = value
        elif name in os.environ:
            environment[name] = os.environ[name]
    return environment


def _remove_password(address: str) -> str:
    if not re.match(r"\w+://", address):
        return _KEYWORD_PASSWORD.sub("", address)
    return _URL_PARAMETER_PASSWORD.sub("", _URL_PASSWORD.sub(r"\1@", address)).rstrip("?&")
