"""Validates what users declare, in code or in a TOML file, and turns it into a `Manifest`."""
