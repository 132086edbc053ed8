"""Shell scripts and TOML files for tests of commands and servers."""

import textwrap

TOML = "pool.toml"


def write_script(harness, name, body):
    """Write a bash script whose `body` may call `write_marker NAME [TEXT]`, and `idle`, which sleeps but runs traps."""
    prelude = (
        '#!/bin/bash\nwrite_marker() { echo "$2" >> "$MARKER_DIRECTORY/$1"; }\n'
        "idle() { while :; do sleep 1000 & wait $!; done; }\n"
    )
    path = harness.write_file(name, prelude + textwrap.dedent(body))
    path.chmod(0o755)
    return path


def start_toml_pool(harness, text, *arguments, **options):
    harness.write_file(TOML, text)
    return harness.start_pool(*arguments, target=TOML, **options)


def launch_toml_pool(harness, text, *arguments, **options):
    harness.write_file(TOML, text)
    return harness.launch_pool(*arguments, target=TOML, **options)
