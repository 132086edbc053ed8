"""The entry point: prepares the process, then imports and runs the command group."""

import io
import signal
import sys

from pool.errors import DrainpoolError
from pool.process.requirements import check_platform


def main() -> None:
    """Run the verb that `sys.argv` names, and exit with its exit code."""
    if sys.argv[1:2] == ["run"]:
        # Blocked until the pool has installed its handlers, so that a signal during start-up is handled like any other.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT])
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO())  # `sys.stdin` is None if descriptor 0 was closed.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A run name may have characters that the locale cannot encode.
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.argv[1:2] in (["run"], ["check"]) and not {"-h", "--help"} & set(sys.argv):
        try:
            check_platform()
        except DrainpoolError as error:
            sys.exit(f"drainpool: {error}")
    from pool.cli.group import cli  # This is the slow import, so it comes after the signals are blocked.

    cli(prog_name="drainpool")
