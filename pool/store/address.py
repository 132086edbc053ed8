"""Parses a store's address, and locates the local directory that holds a pool's lock and control socket."""

import os
import re
import zlib
from contextlib import suppress

from pool.errors import NotFound, StoreError, UsageError

_DEFAULT_DIRECTORY = ".drainpool"
_MOUNT_TABLE_PATH = "/proc/self/mountinfo"
_NETWORK_FILESYSTEMS = {"nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "fuse.glusterfs", "fuse.sshfs"}

# Stricter than libpq, which takes part of an unescaped password for a host, a port or a name, and quotes it in errors.
_SERVER = r"(?:\[[^]@/?]*\]|[^:,@/?]*)(?::[0-9]*)?"
_URL = re.compile(
    rf"postgres(?:ql)?://(?:(?![^@]*\?\w+=)[^@/]*@)?(?P<target>{_SERVER}(?:,{_SERVER})*(?:/[^@?&=]*)?)(?:\?[^@]*)?"
)
_URL_HELP = "write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @ / ? & in a part as %40 %2F %3F %26"
_KEYWORD_VALUE_STRING = re.compile(
    r"(?=\s*\w+\s*=)(?:.*[\s;])?(?:host|hostaddr|port|dbname|user|service|sslmode|server|database)\s*=", re.I | re.S
)


class StoreAddress:
    """A SQLite store's directory, or a PostgreSQL store's URL. Constructing one opens nothing."""

    def __init__(self, store: str | os.PathLike[str] | None = None) -> None:
        text = os.fspath(store or os.environ.get("DRAINPOOL_STORE") or _DEFAULT_DIRECTORY)
        self.is_shared = text.startswith(("postgresql://", "postgres://"))
        if not self.is_shared and (scheme := re.match(r"[\w+:]+://", text)):
            raise UsageError(f"a store is a directory or a postgresql:// URL, not a {scheme[0]} URL")
        if _KEYWORD_VALUE_STRING.match(text):
            raise UsageError(f"a store is a directory or a URL, not a keyword/value connection string; {_URL_HELP}")
        url = _URL.fullmatch(text)
        if not url and re.search(r"^\s*postgres(ql)?:|(^|\s)password\s*=", text):
            raise UsageError(f"the store's URL cannot be read; {_URL_HELP}")
        self.dsn = text if self.is_shared else os.path.realpath(text)  # a symlink to it may be removed
        self._redacted_text = f"postgresql://{url['target']}" if url else self.dsn

    def __str__(self) -> str:
        """Return the address without its user, password and parameters."""
        return self._redacted_text

    __repr__ = __str__

    def make_missing_error(self) -> NotFound:
        """Return the error for a store that does not exist."""
        return NotFound(f"there is no store at {self}; start a pool with `drainpool run`, or name one with --store")

    def get_host_directory(self, host: str) -> str:
        """Return the directory for the lock and control socket of the pool named `host`."""
        return os.path.join(self._make_hosts_directory(), host) if self.is_shared else self.dsn

    def list_local_hosts(self) -> list[str]:
        """Return the host names that pools on this machine have used for a shared store."""
        return sorted(os.listdir(self._make_hosts_directory()))

    def _make_hosts_directory(self) -> str:
        # Not TMPDIR or XDG_RUNTIME_DIR: a service and its operator's shell must compute the same path.
        root = f"/tmp/drainpool-{os.geteuid()}"
        make_private_directory(root)
        if os.lstat(root).st_uid != os.geteuid():
            raise StoreError(f"{root} belongs to another user; remove it")
        directory = os.path.join(root, f"{zlib.crc32(self._get_identity().encode()):08x}")
        make_private_directory(directory)
        return directory

    def _get_identity(self) -> str:
        return str(self) + "".join(re.findall(r"[?&](?:host|hostaddr|port|dbname|service)=[^&]*", self.dsn))


def require_local_filesystem(directory: str) -> None:
    """Raise `StoreError` on a network filesystem, where SQLite's shared memory does not span the machines."""
    with suppress(OSError), open(_MOUNT_TABLE_PATH, errors="replace") as mount_table:
        device = os.stat(directory).st_dev
        for fields in map(str.split, mount_table):
            filesystem_type = fields[fields.index("-") + 1]
            if fields[2] == f"{os.major(device)}:{os.minor(device)}" and filesystem_type in _NETWORK_FILESYSTEMS:
                raise StoreError(
                    f"{directory} is on a network filesystem ({filesystem_type}), where SQLite can lose commits. "
                    "Move it to a local disk or a block volume and name that with --store, or use PostgreSQL"
                )


def make_private_directory(directory: str) -> None:
    """Create `directory` if it is missing, and restrict it to this user if it is empty."""
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        # A directory with other contents keeps its mode; the store's own files are private in any case.
        if not os.listdir(directory):
            with suppress(PermissionError):
                os.chmod(directory, 0o700)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise StoreError(
            f"cannot use {directory} as a store: {cause}. Name a writable directory with --store"
        ) from None
