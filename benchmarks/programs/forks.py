"""A minimal manager script, `forks.py STYLE`: import once, fork the workers, forward SIGTERM, join."""

import gc
import importlib
import multiprocessing
import os
import resource
import signal
import sys

import probe
import worker

style = sys.argv[1]
_, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))  # multiprocessing holds two descriptors per child
if probe.JOB in worker.GRAPH_JOBS:
    importlib.import_module("agent")
    importlib.import_module("langgraph.checkpoint." + ("postgres" if "BENCH_POSTGRES" in os.environ else "sqlite"))
if style == "tuned":
    gc.freeze()

context = multiprocessing.get_context("fork")
children = [context.Process(target=worker.run_worker, args=(index, style)) for index in range(probe.WORKER_COUNT)]
for child in children:
    child.start()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
signal.sigwait([signal.SIGTERM])
for child in children:
    child.terminate()
for child in children:
    child.join()
os._exit(0)
