"""The workload's executables: `python -m tests.chaos.programs command|subprocess [OWNER_ID]`."""

import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress

from tests.chaos.event_log import ProcessLog, get_process_id


def run_command():
    """Commit a counter over the pipe protocol until a drain, SIGTERM or the end of the pipe."""
    with suppress(OSError), socket.socket(fileno=int(os.environ["DRAINPOOL_FD"])).makefile("rw") as pipe:
        process_log = ProcessLog("command", owner_id=get_process_id(os.getppid()))
        step = json.loads(pipe.readline() or "{}").get("state") or 0
        while not signal.sigtimedwait([signal.SIGTERM], 0.04):
            entry = {"step": step, "process": process_log.id}
            print(json.dumps({"type": "checkpoint", "state": step + 1, "append": [entry]}), file=pipe, flush=True)
            response = next((line for line in map(json.loads, pipe) if line["type"] != "drain"), {})
            if response.get("type") != "committed":
                return
            process_log.record_acknowledgement("command", step)
            if response["drain"]:
                return
            step += 1


def run_subprocess(owner_id):
    """Check the host lock until SIGTERM, then exit after a delay."""
    process_log = ProcessLog("subprocess", owner_id=owner_id)
    while not signal.sigtimedwait([signal.SIGTERM], 0.1):
        process_log.check_lock()
    time.sleep(0.03)


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    {"command": run_command, "subprocess": run_subprocess}[sys.argv[1]](*sys.argv[2:])
