"""Frames, channels and an event loop between processes. Internal, and unaware of `pool`."""
