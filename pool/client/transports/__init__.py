"""The routes from a client to its pools: a control socket on this machine, or a shared database."""
