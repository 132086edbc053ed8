"""Signal handling for verbs that have to clean up."""

import signal
import sys


def exit_on_sigterm() -> None:
    """Make SIGTERM raise `SystemExit`, so that `finally` blocks restore the terminal or end helper processes."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
