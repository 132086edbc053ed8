"""Merges the settings of a TOML file with the declarations of an app, into a validated `Manifest`."""

import os
from collections.abc import Iterable

from pool.config.preflight import check_shared_log_files, check_spec_on_host
from pool.config.settings import DEFAULT_WORKERS, Settings, check_stop_policy, make_spec
from pool.config.toml import KINDS_BY_TABLE, Config
from pool.core.protocol import Loaded
from pool.core.roles import ROLES
from pool.core.specs import Manifest, Spec
from pool.errors import AppError, UsageError, suggest_name


def make_manifest(config: Config, loaded: Loaded) -> Manifest:
    """Return the manifest of the `loaded` app with `config` overriding its settings, or raise `AppError`."""
    app_settings = {**loaded.defaults, **config.defaults}
    try:
        specs = {
            name: make_spec(name, kind, _resolve_paths(settings, config.release_directory), app_settings)
            for name, (kind, settings) in _merge_declarations(config, loaded).items()
        }
        if not specs:
            raise UsageError("it declares nothing to run; add an @app.stream, or a [commands.NAME] table")
        _check_distinct_names(specs.values())
        for spec in specs.values():
            check_stop_policy(spec)
            if spec.replicas:
                check_spec_on_host(spec)
        check_shared_log_files(specs.values())
    except UsageError as error:
        raise AppError(f"{config.source}: {error}") from None
    return Manifest(specs, app_settings.get("workers", DEFAULT_WORKERS))


def _merge_declarations(config: Config, loaded: Loaded) -> dict[str, tuple[str, Settings]]:
    """Return each declaration's kind and settings, by name. Only an executable can be declared by `config` alone."""
    declarations: dict[str, tuple[str, Settings]] = dict(loaded.declarations)
    for (table, name), file_settings in config.tables.items():
        kind = KINDS_BY_TABLE[table]
        declared_kind, code_settings = declarations.get(name, (kind, {}))
        if declared_kind != kind:
            raise UsageError(f"[{table}.{name}]: the name is already taken by a {declared_kind}")
        if name not in declarations and not ROLES[kind].is_executable:
            hint = suggest_name(name, declarations) or ("" if config.app else '; name the app with app = "myapp:app"')
            raise UsageError(f"[{table}.{name}]: the app has no {kind} of that name{hint}")
        default_cwd = {"cwd": config.directory} if "argv" in file_settings else {}
        declarations[name] = (kind, {**default_cwd, **code_settings, **file_settings})
    return declarations


def _resolve_paths(settings: Settings, release_directory: str | None) -> Settings:
    """Return `settings` with its paths inside `release_directory`, and no symbolic link in an absolute `cwd`.

    A new release then changes a server's spec, and a server that restarts before the reload stays on the old release.
    """
    resolved = dict(settings)
    if release_directory:
        if "argv" in settings:
            resolved["cwd"] = os.path.join(release_directory, settings.get("cwd", ""))
        if "log_file" in settings:
            resolved["log_file"] = os.path.join(release_directory, settings["log_file"])
    if os.path.isabs(resolved.get("cwd", "")):
        resolved["cwd"] = os.path.realpath(resolved["cwd"])
    return resolved


def _check_distinct_names(specs: Iterable[Spec]) -> None:
    """Raise `UsageError` if two of `specs` use one name, for themselves or for a replica."""
    specs_by_name: dict[str, Spec] = {}
    for spec in specs:
        for name in {spec.name, *spec.list_run_names()}:
            if (other := specs_by_name.setdefault(name, spec)) is not spec:
                raise UsageError(
                    f"the name {name!r} is taken by both {other.kind} {other.name!r} and {spec.kind} {spec.name!r}; "
                    "rename one, or give it name="
                )
