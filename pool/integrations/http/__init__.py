"""The HTTP server of `--http`: probes, metrics and the API. `integration` starts it."""
