"""The settings that users give in code or in TOML, and the `Spec` that results from them.

`SETTINGS` defines them. The `TypedDict`s give type checkers the same names, as the keyword arguments of `App`.
"""

import os
import signal
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, TypedDict

from pool.config import values
from pool.core.roles import ROLES, Kind, list_kinds
from pool.core.specs import LogFile, Program, Spec, StopPolicy
from pool.core.validation import Duration, parse_duration
from pool.errors import UsageError, suggest_name

Settings = Mapping[str, Any]

APP_SCOPE = "app"  # used instead of a kind for the settings of `App` and of a TOML file's top level
DEFAULT_RETRIES = 10  # the backoffs between this many attempts add up to over 30 s
DEFAULT_WORKERS = 16
_DEFAULT_MAX_FAILURES = 25


class Setting(NamedTuple):
    """The definition of one setting."""

    parse: Callable[[object], object]  # returns the plain value, or raises `UsageError`
    default: object
    scopes: tuple[str, ...]  # the kinds that accept it, and `APP_SCOPE` if it can be app-wide


_CHILDREN = tuple(kind for kind in Kind if ROLES[kind].declared_kind is kind)
_APP_AND_CHILDREN = (APP_SCOPE, *_CHILDREN)
_EXECUTABLES = list_kinds(lambda role: role.is_executable)

SETTINGS = {
    "workers": Setting(partial(values.parse_count, minimum=1, maximum=10_000), DEFAULT_WORKERS, (APP_SCOPE,)),
    "cancel_after": Setting(values.parse_optional_duration, None, _APP_AND_CHILDREN),
    "budget": Setting(values.parse_optional_duration, None, _APP_AND_CHILDREN),
    "kill": Setting(values.parse_boolean, False, _APP_AND_CHILDREN),
    "retries": Setting(values.parse_count, None, _APP_AND_CHILDREN),  # see `_resolve_retries`
    "log_file": Setting(values.parse_text, None, _CHILDREN),
    "log_max_bytes": Setting(partial(values.parse_count, minimum=1), 50 * 2**20, _CHILDREN),
    "log_backups": Setting(values.parse_count, 10, _CHILDREN),
    "replicas": Setting(partial(values.parse_count, maximum=10_000), 1, (Kind.STREAM, *_EXECUTABLES)),
    "timeout": Setting(values.parse_positive_duration, None, (Kind.STREAM, Kind.TASK)),
    "max_steps": Setting(values.parse_optional_count, None, (Kind.STREAM, Kind.TASK)),
    "idle_timeout": Setting(values.parse_positive_duration, 900.0, (Kind.TASK,)),
    "max_failures": Setting(partial(values.parse_count, minimum=1), None, (Kind.TASK,)),  # see `_resolve_max_failures`
    "every": Setting(values.parse_positive_duration, None, (Kind.MAINTENANCE,)),
    "argv": Setting(values.parse_argv, None, _EXECUTABLES),  # required
    "stop_signal": Setting(values.parse_signal, int(signal.SIGTERM), _EXECUTABLES),
    "env": Setting(values.parse_environment, {}, _EXECUTABLES),
    "cwd": Setting(values.parse_text, None, _EXECUTABLES),
    "user": Setting(values.parse_text, None, _EXECUTABLES),
    "restart": Setting(values.parse_restart_policy, "always", _EXECUTABLES),
    "pipe": Setting(values.parse_boolean, False, _EXECUTABLES),
    "ready": Setting(values.parse_readiness_probe, None, (Kind.SERVER,)),
    "ready_timeout": Setting(parse_duration, 30.0, (Kind.SERVER,)),
}
SETTING_NAMES = {
    scope: {name for name, setting in SETTINGS.items() if scope in setting.scopes} for scope in _APP_AND_CHILDREN
}
_DEFAULTS: Settings = {name: setting.default for name, setting in SETTINGS.items()}

_SUPERVISORD_EQUIVALENTS = {
    "autorestart": "restart",
    "command": "argv",
    "directory": "cwd",
    "environment": "env",
    "numprocs": "replicas",
    "program": "commands",
    "startretries": "retries",
    "stdout_logfile": "log_file",
    "stdout_logfile_backups": "log_backups",
    "stdout_logfile_maxbytes": "log_max_bytes",
    "stopwaitsecs": "budget",
}


class PolicySettings(TypedDict, total=False):
    """The fields of a `StopPolicy`."""

    cancel_after: Duration | None
    budget: Duration | None
    kill: bool


class ChildSettings(PolicySettings, total=False):
    """The settings of every kind of child."""

    retries: int
    log_file: str | os.PathLike[str]
    log_max_bytes: int
    log_backups: int


class LimitSettings(ChildSettings, total=False):
    """The settings that streams and tasks share."""

    timeout: Duration | None
    max_steps: int | None


class StreamSettings(LimitSettings, total=False):
    """The settings of `App.stream`."""

    replicas: int


class TaskSettings(LimitSettings, total=False):
    """The settings of `App.task` and `App.graph`."""

    idle_timeout: Duration | None
    max_failures: int


class MaintenanceSettings(ChildSettings, total=False):
    """The settings of `App.maintenance`."""

    every: Duration | None


class ProgramSettings(ChildSettings, total=False):
    """The settings of `App.command`."""

    stop_signal: str | int
    env: Mapping[str, str]
    cwd: str | os.PathLike[str]
    user: str
    restart: Literal["always", "on-failure", "never"]
    replicas: int
    pipe: bool


class ServerSettings(ProgramSettings, total=False):
    """The settings of `App.server`."""

    ready: str | int | list[str]
    ready_timeout: Duration


def suggest_setting(name: str, valid_names: set[str]) -> str:
    """Return a clause for the error about the unknown `name`: the closest of `valid_names`, or else all of them."""
    if (equivalent := _SUPERVISORD_EQUIVALENTS.get(name)) in valid_names:
        return f"; did you mean {equivalent!r}?"
    return suggest_name(name, valid_names) or f"; it takes {', '.join(sorted(valid_names))}"


def parse_settings(scope: str, settings: Settings, label: str) -> dict[str, Any]:
    """Return `settings` as plain values, valid for `scope`, or raise a `UsageError` that begins with `label`."""
    parsed_settings = {}
    for name, value in settings.items():
        if name not in SETTING_NAMES[scope]:
            raise UsageError(f"{label}: unknown setting {name!r}{suggest_setting(name, SETTING_NAMES[scope])}")
        try:
            parsed_settings[name] = SETTINGS[name].parse(value)
        except UsageError as error:
            raise UsageError(f"{label}: {name} {error}") from None
    return parsed_settings


def make_spec(name: str, kind: str, own_settings: Settings, app_settings: Settings) -> Spec:
    """Return the spec of the declaration `name`. Its parsed `own_settings` override `app_settings` and the defaults."""
    role = ROLES[kind]
    settings = {**_DEFAULTS, **app_settings, **own_settings}
    if not role.inherits_cancel_after:
        settings["cancel_after"] = own_settings.get("cancel_after")
    log_file = program = None
    if settings["log_file"] is not None:
        log_file = LogFile(os.path.abspath(settings["log_file"]), settings["log_max_bytes"], settings["log_backups"])
    if role.is_executable:
        if settings["argv"] is None:
            raise UsageError(f'{kind} {name!r} has no argv; give it one, such as argv = ["node", "bot.js"]')
        program = Program(*(settings[field] for field in Program._fields))
    retries = _resolve_retries(program, settings["retries"])
    return Spec(
        name,
        Kind(kind),
        StopPolicy(settings["cancel_after"], settings["budget"], settings["kill"]),
        replicas=settings["replicas"],
        retries=retries,
        max_failures=_resolve_max_failures(settings["max_failures"], retries) if role.is_queued else None,
        timeout=settings["timeout"],
        max_steps=settings["max_steps"],
        idle_timeout=settings["idle_timeout"],
        every=settings["every"],
        log_file=log_file,
        program=program,
    )


def check_stop_policy(spec: Spec) -> None:
    """Raise `UsageError` if `spec` has `kill` without a `budget`."""
    if spec.policy.kill and spec.policy.budget is None:
        raise UsageError(f"{spec.kind} {spec.name!r}: kill needs a budget, to say when; set budget, or drop kill")


def _resolve_retries(program: Program | None, retries: int | None) -> int | None:
    """Apply the default for `retries`: no limit for a `program` that always restarts."""
    if program and program.restart != "on-failure":
        return 0 if program.restart == "never" else retries
    return DEFAULT_RETRIES if retries is None else retries


def _resolve_max_failures(max_failures: int | None, retries: int | None) -> int:
    """Apply the default for `max_failures`, which is never below `retries`."""
    return max(_DEFAULT_MAX_FAILURES, retries or 0) if max_failures is None else max_failures
