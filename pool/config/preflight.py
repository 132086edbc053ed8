"""Checks at load that the paths, users and executables in each `Spec` are usable on this host."""

import os
import pwd
import shutil
from collections.abc import Iterable

from pool.core.specs import LogFile, Program, Spec
from pool.errors import UsageError


def check_spec_on_host(spec: Spec) -> None:
    """Raise `UsageError` for a setting of `spec` that would make every start of its process fail."""
    try:
        if spec.log_file:
            _check_log_file(spec.log_file.path)
        if spec.program and isinstance(spec.program.ready, str) and spec.replicas > 1:
            raise UsageError("one address cannot say which replica is ready; make ready a command, or drop replicas")
        if spec.program:
            _check_program(spec.program)
    except UsageError as error:
        raise UsageError(f"{spec.kind} {spec.name!r}: {error}") from None


def _check_log_file(path: str) -> None:
    if path == os.devnull:
        return
    # Rotation renames the file, which must never happen to a device.
    if path.startswith(("/dev/std", "/dev/fd/", "/proc/")) or (os.path.exists(path) and not os.path.isfile(path)):
        raise UsageError(f"log_file {path} is not a regular file; name one, or drop log_file to print on stdout")


def check_shared_log_files(specs: Iterable[Spec]) -> None:
    """Raise `UsageError` if two of `specs` have one log file but different rotation settings."""
    first_uses: dict[str, tuple[str, LogFile]] = {}
    for spec in specs:
        if file := spec.log_file:
            other_name, other_file = first_uses.setdefault(os.path.realpath(file.path), (spec.name, file))
            if (other_file.max_bytes, other_file.backups) != (file.max_bytes, file.backups):
                raise UsageError(
                    f"{other_name!r} and {spec.name!r} share the log_file {file.path}; "
                    "give them the same log_max_bytes and log_backups"
                )


def _check_program(program: Program) -> None:
    if program.cwd and not os.path.isdir(program.cwd):
        raise UsageError(f"cwd {program.cwd} is not a directory")
    _check_executable("argv", program.argv[0], program)
    if isinstance(program.ready, list):
        _check_executable("ready", program.ready[0], program)
    if program.user is not None:
        try:
            uid = pwd.getpwnam(program.user).pw_uid
        except KeyError:
            raise UsageError(f"user {program.user!r} does not exist on this machine") from None
        if os.geteuid() not in (0, uid):
            raise UsageError(f"only root can run it as user {program.user!r}; drop user, or be root")


def _check_executable(setting_name: str, executable: str, program: Program) -> None:
    """Raise `UsageError` unless `executable`, from `setting_name`, is found with the cwd and PATH of `program`."""
    cwd = os.path.abspath(program.cwd or ".")
    path = os.path.join(cwd, executable)
    search_directories = [os.path.join(cwd, directory) for directory in os.get_exec_path({**os.environ, **program.env})]
    if shutil.which(path if os.sep in executable else executable, path=os.pathsep.join(search_directories)):
        return
    if " " in executable and not os.path.exists(path):
        raise UsageError(
            f'{setting_name}: there is no program {executable!r}; give each word its own quotes: ["node", "bot.js"]'
        )
    if os.sep not in executable:
        remedy = (
            f'write "./{executable}" for the file in {cwd}' if os.path.isfile(path) else "install it, or give its path"
        )
        raise UsageError(f"{setting_name}: there is no program {executable!r} on the PATH; {remedy}")
    problem = "is not executable; chmod +x it" if os.path.isfile(path) else "is not a file; check the path"
    raise UsageError(f"{setting_name}: {os.path.normpath(path)} {problem}")
