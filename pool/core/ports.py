"""Message text that the fork server and the parent share, about a port that the app binds at import."""

LISTENING_SOCKET_PREFIX = "a socket listening on "
PORT_REMEDY = (
    "Only one process can listen on a port, and several import the app. Listen inside a module's start() or a stream "
    "with one replica, or use a port for each child; for Prometheus, use its multiprocess mode or `run --http`"
)
