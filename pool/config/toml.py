"""Reads the target of `run` and `check`: an app, or a TOML file that may name an app and override its settings."""

import os
import re
import tomllib
from typing import Any, NamedTuple

from pool.config.settings import APP_SCOPE, SETTING_NAMES, parse_settings, suggest_setting
from pool.core.roles import Kind
from pool.core.validation import check_name
from pool.errors import AppError, UsageError

KINDS_BY_TABLE = {
    "streams": Kind.STREAM,
    "tasks": Kind.TASK,
    "maintenance": Kind.MAINTENANCE,
    "modules": Kind.MODULE,
    "operations": Kind.OPERATION,
    "commands": Kind.COMMAND,
    "servers": Kind.SERVER,
}
_MAX_FILE_BYTES = 1024 * 1024


class Config(NamedTuple):
    """A parsed target. For an app without a TOML file, `defaults` and `tables` are empty."""

    source: str  # the target as the user gave it
    app: str | None
    directory: str  # where the app is imported from
    defaults: dict[str, Any]  # the app-wide settings
    tables: dict[tuple[str, str], dict[str, Any]]  # by table and name
    release_directory: str | None = None  # the working directory, if a symbolic link leads to it


def read_config(target: str, working_directory: str | None = None) -> Config:
    """Parse `target`, relative to `working_directory`, or raise `AppError`.

    Symbolic links to directories are resolved here, so that this version stays on the release that they point to.
    """
    working_directory = working_directory or os.getcwd()
    resolved_directory = os.path.realpath(working_directory)
    if target.lower().endswith(".toml"):
        config = _read_toml(target, _resolve_parent(os.path.join(resolved_directory, target)))
    else:
        config = Config(target, target, resolved_directory, {}, {})
    if config.app and os.sep in config.app:
        path = os.path.join(config.directory, config.app)
        if (resolved_path := _resolve_parent(path)) != os.path.normpath(path):
            config = config._replace(app=resolved_path)
    return config._replace(release_directory=None if resolved_directory == working_directory else resolved_directory)


def _resolve_parent(path: str) -> str:
    """Resolve the symbolic links in the directory of `path`, but not in its last component."""
    directory, name = os.path.split(path)
    return os.path.join(os.path.realpath(directory), name)


def _read_toml(target: str, path: str) -> Config:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
        if len(text) > _MAX_FILE_BYTES:
            raise UsageError("it is over 1 MiB, the limit for a config file")
        return _parse_document(target, os.path.dirname(path), tomllib.loads(text))
    except OSError as error:
        raise AppError(f"cannot read {target}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise AppError(f"{target} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise AppError(f"{target} is not valid TOML: {error}{_suggest_syntax_fix(text, str(error))}") from None
    except (ValueError, RecursionError) as error:
        raise AppError(f"{target}: {error}") from None


def _suggest_syntax_fix(text: str, error: str) -> str:
    """Return a clause that suggests a fix for `error` in `text`. It omits the line, which may hold a secret."""
    position = re.search(r"at line (\d+), column (\d+)", error)
    line = text.split("\n")[int(position[1]) - 1] if position else ""
    if line.startswith("[program:"):
        return "; supervisord's [program:NAME] is [commands.NAME] here"
    if position and not (character := line[int(position[2]) - 1 :][:1]).isascii():
        return f'; {character!r} may only stand inside straight quotes, as in [commands."NAME"]'
    if re.fullmatch(r"\s*\w+\s*=\s*[\w/.][^\"']*", line):
        return '; text needs quotes, as in budget = "30s", and true and false are in lower case'
    return ""


def _parse_document(target: str, directory: str, document: dict[str, Any]) -> Config:
    valid_keys = {"app", *KINDS_BY_TABLE, *SETTING_NAMES[APP_SCOPE]}
    for key in sorted(document.keys() - valid_keys):
        raise UsageError(f"unknown key {key!r}{suggest_setting(key, valid_keys)}")
    app = document.get("app")
    if app is not None and not (app and isinstance(app, str)):
        raise UsageError(f'app must be text, such as "myapp:app", not {app!r}')
    app_settings = {key: document[key] for key in SETTING_NAMES[APP_SCOPE] & document.keys()}
    defaults = parse_settings(APP_SCOPE, app_settings, "top level")
    tables = {}
    for table, kind in KINDS_BY_TABLE.items():
        subtables = document.get(table, {})
        if not isinstance(subtables, dict) or not all(isinstance(subtable, dict) for subtable in subtables.values()):
            raise UsageError(f"each of {table} needs a table with its name, such as [{table}.NAME]")
        for name, raw_settings in subtables.items():
            settings = parse_settings(kind, raw_settings, f"[{table}.{check_name(name)}]")
            tables[table, name] = _make_paths_absolute(settings, directory)
    return Config(target, app, directory, defaults, tables)


def _make_paths_absolute(settings: dict[str, Any], directory: str) -> dict[str, Any]:
    """Rewrite the relative paths in `settings` to start at `directory`, that of the TOML file."""

    def make_absolute(path: str) -> str:
        return os.path.join(directory, os.path.expanduser(path).removeprefix("./"))

    for key, value in settings.items():
        if key in ("cwd", "log_file"):
            settings[key] = make_absolute(value)
        elif key in ("argv", "ready") and isinstance(value, list) and os.sep in value[0]:
            value[0] = make_absolute(value[0])
    return settings
