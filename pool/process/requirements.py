"""Checks that the operating system can run a pool. Importing drainpool and using a `Client` need no such check."""

import errno
import os
import sys

from pool.errors import DrainpoolError


def check_platform() -> None:
    """Raise DrainpoolError unless a pool can run here."""
    if sys.platform != "linux":
        raise DrainpoolError(f"a pool needs Linux, and this is {sys.platform}; run it in a container or a VM")
    from ipc.linux import open_pidfd, send_pidfd_signal

    try:
        pidfd = open_pidfd(os.getpid())
        try:
            send_pidfd_signal(pidfd, 0)
        finally:
            os.close(pidfd)
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.EPERM):
            raise DrainpoolError(
                f"a pool needs Linux 5.3 or later, with pidfd_open and pidfd_send_signal: {error.strerror} on "
                f"{os.uname().release}; upgrade the kernel, or allow both calls in the sandbox"
            ) from None
