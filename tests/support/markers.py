"""Marker files, through which an app under test reports its progress and waits for the test."""

import os
import time
from pathlib import Path


def _get_marker_path(name):
    return Path(os.environ["MARKER_DIRECTORY"], name)


def write_marker(name, text=""):
    """Append `text` as a line to the marker `name`."""
    with open(_get_marker_path(name), "a") as file:
        file.write(f"{text}\n")


def has_marker(name):
    return _get_marker_path(name).exists()


def wait_for_marker(name):
    """Block until the marker `name` exists. A drain does not interrupt the wait."""
    while not has_marker(name):
        time.sleep(0.005)


def block_until_released(name):
    """Write this process's pid to the marker `name`, then block until the test calls `release_marker(name)`."""
    write_marker(name, os.getpid())
    wait_for_marker(f"{name}.released")
