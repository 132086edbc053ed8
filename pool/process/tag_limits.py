"""Tags a process tree. The search for tags is in `tags`, whose imports would slow a child's start.

The tag and the mark are soft resource limits, which survive a cleared environment. They are also in the environment,
which survives `su` and `runuser`, as those reset every limit.
"""

import os
import resource

from ipc.linux import create_memfd
from pool.process.constants import MIN_LOCK_MARK, RLIMIT_LOCKS

TAG_VARIABLE = "DRAINPOOL_TAG"
MARK_VARIABLE = "DRAINPOOL_MARK"
# Where the limit cannot be set, the name of this descriptor holds the tag: /proc shows only the environment that a
# process had at its last exec, and a child is a fork.
TAG_FD = 61
TAG_FILE_PREFIX = "drainpool-tag-"


def set_tag(tag: int) -> None:
    """Tag this process, and every descendant that it starts from now on, with `tag`."""
    os.environ[TAG_VARIABLE] = str(tag)
    if not _set_soft_limit(RLIMIT_LOCKS, tag):
        fd = create_memfd(f"{TAG_FILE_PREFIX}{tag}")
        os.dup2(fd, TAG_FD, inheritable=False)
        os.close(fd)


def set_lock_mark(mark: int) -> None:
    """Record `mark`, which identifies the store's lock. A real size in RLIMIT_RSS is left as it is."""
    os.environ[MARK_VARIABLE] = str(mark)
    if not 0 <= resource.getrlimit(resource.RLIMIT_RSS)[0] < MIN_LOCK_MARK:
        _set_soft_limit(resource.RLIMIT_RSS, mark)


def can_tag_by_limit() -> bool:
    """Return whether `set_tag` can set RLIMIT_LOCKS, here and in the processes that this one starts."""
    return _set_soft_limit(RLIMIT_LOCKS, resource.getrlimit(RLIMIT_LOCKS)[0])


def _set_soft_limit(limit: int, value: int) -> bool:
    """Return False if the hard limit is finite, or if the kernel refuses the call, as gVisor does."""
    if resource.getrlimit(limit)[1] != resource.RLIM_INFINITY:
        return False
    try:
        resource.setrlimit(limit, (value, resource.RLIM_INFINITY))
    except (OSError, ValueError):
        return False
    return True
