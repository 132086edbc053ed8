"""TCP and HTTP readiness probes for a server's address."""

import socket
from urllib.parse import urlsplit

_PROBE_TIMEOUT = 2.0


def probe_address(address: str) -> None:
    """Raise `OSError` with the cause unless a server is ready at `address`, which is a URL or `host:port`."""
    try:
        if address.startswith(("http://", "https://")):
            _probe_http(address)
        else:
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]") or "127.0.0.1", int(port)), _PROBE_TIMEOUT).close()
    except ValueError as error:  # a host name that cannot be encoded
        raise OSError(str(error)) from None


def _probe_http(url: str) -> None:
    """Accept any status under 500, since an MCP endpoint responds to a bare GET with a 4xx. Proxies are not used."""
    from contextlib import closing
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    parts = urlsplit(url)
    connection_class = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    try:
        with closing(connection_class(parts.netloc.rpartition("@")[2], timeout=_PROBE_TIMEOUT)) as connection:
            connection.request("GET", parts._replace(scheme="", netloc="", fragment="").geturl() or "/")
            status = connection.getresponse().status
    except HTTPException as error:
        raise OSError(f"no HTTP answer ({type(error).__name__})") from None
    if status >= 500:
        raise OSError(f"HTTP status {status}")
