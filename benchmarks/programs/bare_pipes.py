"""The minimal Python manager with one writer: request each child's state, commit them together, acknowledge.

Its children import nothing, and it has no budgets, lock, report or handling of errors.
"""

import _signal
import gc
import os

import probe

gc.freeze()
children = []
for index in range(probe.WORKER_COUNT):
    name = f"worker-{index}"
    from_parent, to_child = os.pipe()
    from_child, to_parent = os.pipe()
    if not (pid := os.fork()):
        for _, _, *sibling_fds in children:
            list(map(os.close, sibling_fds))
        probe.emit_event("ready", name)
        os.read(from_parent, 1)
        os.write(to_parent, f'{{"final": "{name}"}}'.encode())
        os.read(from_parent, 1)
        os._exit(0)
    os.close(from_parent)
    os.close(to_parent)
    children.append((name, pid, to_child, from_child))

_signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGTERM])
import sqlite3  # noqa: E402  # after the forks, so that the children are as small as possible

db = sqlite3.connect(f"{probe.DIRECTORY}/shared.db")
db.execute("PRAGMA synchronous = FULL")
_signal.sigwait([_signal.SIGTERM])
for _, _, to_child, _ in children:
    os.write(to_child, b"d")
with db:
    db.executemany(
        "REPLACE INTO states VALUES (?, ?)",
        [(name, os.read(from_child, 99).decode()) for name, *_, from_child in children],
    )
for _, _, to_child, _ in children:
    os.write(to_child, b"a")
for _, pid, _, _ in children:
    os.waitpid(pid, 0)
os._exit(0)
