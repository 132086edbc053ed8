"""The floor: forked children that do no work, save nothing and are terminated by the signal itself."""

import gc
import importlib
import os
import signal

import probe

if probe.JOB != "waiting":
    importlib.import_module("agent")
gc.freeze()

children = []
for index in range(probe.WORKER_COUNT):
    if not (pid := os.fork()):
        probe.emit_event("ready", f"worker-{index}")
        signal.pause()
    children.append(pid)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
signal.sigwait([signal.SIGTERM])
for pid in children:
    os.kill(pid, signal.SIGTERM)
for pid in children:
    os.waitpid(pid, 0)
os._exit(0)
