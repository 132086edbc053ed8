"""The signals, descriptor numbers and resource limits that the parent and its children agree on."""

import signal

# Signals reach a child that is too busy to read its pipe.
_SIGRTMIN = getattr(signal, "SIGRTMIN", 34)  # macOS has none. No pool runs there, but apps and clients import this.
CANCEL_SIGNAL = _SIGRTMIN + 4
STACK_SIGNAL = _SIGRTMIN + 5
SERVICE_STOP_SIGNAL = _SIGRTMIN + 6  # replaces the `Drain` message after the parent has died
# A helper starts with these blocked, since a terminal sends them to it too until it has a session of its own.
TERMINAL_SIGNALS = (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
# Every child keeps these open, so that the parent or the guardian can open them under /proc.
OUTPUT_FD = 62
STACK_FD = 63
# A limit that Linux does not enforce and every descendant inherits. Its value tags a child's process tree,
# including processes that change their session or clear their environment.
RLIMIT_LOCKS = 10
# RLIMIT_RSS is also inherited and unenforced. A value from this one up, too large for a size, identifies a host lock.
MIN_LOCK_MARK = 2**62
