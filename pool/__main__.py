"""Runs the command line for `python -m pool`."""

from pool.cli import main

main()
