"""`task_pools.py LIBRARY TASKS`: run tasks in a fresh process each, on a pool that is already up."""

import sys
import time

import operations
import probe

library, inputs = sys.argv[1], range(int(sys.argv[2]))
if library == "pebble":
    import pebble

    pool = pebble.ProcessPool(probe.WORKER_COUNT, max_tasks=1)
    pool.schedule(operations.get_pid, [0]).result()
    start_time = time.monotonic()
    futures = [pool.schedule(operations.get_pid, [index]) for index in inputs]
    pids = [future.result() for future in futures]
else:
    import multiprocess

    pool = multiprocess.get_context("fork").Pool(probe.WORKER_COUNT, maxtasksperchild=1)
    pool.apply(operations.get_pid, [0])
    start_time = time.monotonic()
    pids = pool.map(operations.get_pid, inputs, chunksize=1)  # a larger chunk would share a process
probe.emit_event("seconds", value=time.monotonic() - start_time)
probe.emit_event("processes", value=len(set(pids)))
pool.close()
pool.join()
