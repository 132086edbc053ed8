"""The HTTP server's limits. Durations are in seconds."""

MAX_BODY_BYTES = 4 * 1024 * 1024  # Parsing a body holds the GIL, and so blocks the pool's event loop.
MAX_REQUESTS = 256  # in progress at once; each may use a thread and a control connection
MAX_CONNECTIONS = 512  # They count against the same descriptor limit as the children's pipes.
CLIENT_TIMEOUT = 30.0  # for the first request's headers, for a body, and for a client that has stopped reading
# A proxy that reuses a connection just as it is closed returns 502, so this exceeds their idle timeouts: 60 s for
# nginx and AWS load balancers, 600 s for Google Cloud's, 3,600 s for Envoy. `MAX_CONNECTIONS` bounds the idle ones.
KEEP_ALIVE_TIMEOUT = 3630.0
HEARTBEAT_INTERVAL = 15.0  # keeps proxies from closing an idle event stream
EXIT_TIMEOUT = 1.0  # for the responses that are in progress when the process exits
SCRAPE_TIMEOUT = 2.0  # for the metrics that are read from the store
RETRY_AFTER_SECONDS = 1
