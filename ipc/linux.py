"""Linux system calls that some Python builds omit.

CPython leaves a wrapper out if the headers that it was compiled against are old, as conda-forge's are. The kernel still
has the call, so those builds make it through libc's `syscall`.
"""

import os
import signal

# Calls added since Linux 5.1 have one number on every architecture that CPython supports.
_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434
_MFD_CLOEXEC = 1

if not (hasattr(os, "pidfd_open") and hasattr(os, "memfd_create") and hasattr(signal, "pidfd_send_signal")):
    import ctypes

    _libc = ctypes.CDLL(None, use_errno=True)


def open_pidfd(pid: int) -> int:
    """Return a descriptor that refers to process `pid`, and becomes readable when it exits."""
    if hasattr(os, "pidfd_open"):
        return os.pidfd_open(pid)
    return _check_result(_libc.syscall(_SYS_PIDFD_OPEN, pid, 0))


def send_pidfd_signal(pidfd: int, signal_number: int) -> None:
    """Send `signal_number` to the process that `pidfd` refers to."""
    if hasattr(signal, "pidfd_send_signal"):
        signal.pidfd_send_signal(pidfd, signal_number)
    else:
        _check_result(_libc.syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, int(signal_number), None, 0))


def create_memfd(name: str) -> int:
    """Return a descriptor for an anonymous file in memory, which /proc lists as `name`."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    return _check_result(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def _check_result(result: int) -> int:
    if result < 0:
        raise OSError(error_number := ctypes.get_errno(), os.strerror(error_number))
    return result
