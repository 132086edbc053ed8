"""Start each process manager with the settings that make its stop fastest.

Each `configure_*` function writes the manager's configuration into the trial's directory and returns its argv.
"""

import json
import random
import shlex
import sys
import time
from collections.abc import Callable, Sequence

from benchmarks.harness import stores
from benchmarks.harness.dependencies import BIN_DIRECTORY, PM2_DIRECTORY
from benchmarks.harness.trial import PROGRAMS_DIRECTORY, Event, Trial

Argv = Sequence[object]
WORKER_ARGV = [sys.executable, str(PROGRAMS_DIRECTORY / "worker.py")]
KILL_TIMEOUT = 600  # seconds; long, so that no manager stops sooner by killing its workers


def configure_drainpool(trial: Trial, app: str = "app.py") -> Argv:
    return [BIN_DIRECTORY / "drainpool", "run", PROGRAMS_DIRECTORY / app, "--store", stores.get_address(trial)]


def configure_supervisord(trial: Trial) -> Argv:
    # One group, because groups are stopped one after another. No control server.
    (trial.directory / "supervisord.conf").write_text(f"""
[supervisord]
nodaemon = true
logfile = /dev/null
logfile_maxbytes = 0
loglevel = warn

[program:worker]
command = {shlex.join(WORKER_ARGV)} %(process_num)d plain
process_name = %(process_num)d
numprocs = {trial.worker_count}
startsecs = 0
stopwaitsecs = {KILL_TIMEOUT}
redirect_stderr = true
stdout_logfile = {trial.directory}/log
stdout_logfile_maxbytes = 0
""")
    return [BIN_DIRECTORY / "supervisord", "-c", "supervisord.conf"]


def configure_circus(trial: Trial) -> Argv:
    (trial.directory / "circus.ini").write_text(f"""
[circus]
endpoint = ipc://{trial.directory}/circus-control
pubsub_endpoint = ipc://{trial.directory}/circus-events
multicast_endpoint =
loglevel = warning

[watcher:worker]
cmd = {shlex.join(WORKER_ARGV)} $(circus.wid) plain
numprocesses = {trial.worker_count}
copy_env = true
graceful_timeout = {KILL_TIMEOUT}
""")
    return [BIN_DIRECTORY / "circusd", "circus.ini"]


def configure_s6(trial: Trial) -> Argv:
    for index in range(trial.worker_count):
        script = trial.directory / "services" / str(index) / "run"
        script.parent.mkdir(parents=True)
        script.write_text(f"#!/bin/sh\nexec {shlex.join(WORKER_ARGV)} {index} tuned\n")
        script.chmod(0o755)
    return ["s6-svscan", "services"]


def configure_pm2(trial: Trial) -> Argv:
    home = trial.directory / "pm2"
    home.mkdir()
    (home / "module_conf.json").write_text(json.dumps({"pm2": {"sysmonit": "false"}}))
    trial.env |= {
        "PM2_HOME": str(home),
        "PM2_KILL_SIGNAL": "SIGTERM",
        # These three turn off its update checks and its connection to the vendor's monitoring.
        "PM2_DISABLE_VERSION_CHECK": "true",
        "PM2_DISCRETE_MODE": "true",
        "PM2_NO_INTERACTION": "true",
    }
    # By default it runs `ps` for each worker, and polls for an exit only every 100 ms.
    settings = {"treekill": False, "kill_retry_time": 5, "kill_timeout": KILL_TIMEOUT * 1000, "vizion": False}
    apps = [
        {"name": f"worker-{index}", "interpreter": WORKER_ARGV[0], "script": WORKER_ARGV[1], "args": f"{index} plain"}
        | settings
        for index in range(trial.worker_count)
    ]
    (trial.directory / "pm2.json").write_text(json.dumps({"apps": apps}))
    return ["node", PM2_DIRECTORY / "bin" / "pm2-runtime", "start", "pm2.json"]


def _configure_script(name: str, *args: str) -> Callable[[Trial], Argv]:
    return lambda _: [sys.executable, PROGRAMS_DIRECTORY / name, *args]


MANAGERS: dict[str, Callable[[Trial], Argv]] = {
    "drainpool": configure_drainpool,
    "supervisord": configure_supervisord,
    "circus": configure_circus,
    "pm2": configure_pm2,
    "s6-tuned": configure_s6,
    "fork-script": _configure_script("forks.py", "plain"),
    "fork-tuned": _configure_script("forks.py", "tuned"),
    "file-each": _configure_script("forks.py", "file"),
    "bare-pipes": _configure_script("bare_pipes.py"),
    "floor": _configure_script("floor.py"),
}
PEERS = ("supervisord", "circus", "pm2", "s6-tuned", "fork-script", "fork-tuned")


def start_contender(trial: Trial, contender: str) -> tuple[int, list[Event], float]:
    """Start `contender`. Return its root pid, each worker's `ready` event, and the seconds until the last event."""
    stores.prepare_store(trial, contender)
    argv = MANAGERS[contender](trial)
    start_time = time.monotonic()
    root_pid = trial.spawn(argv)
    ready = trial.collect_events("ready", trial.worker_count)
    return root_pid, ready, max(event.time for event in ready) - start_time


def sleep_with_jitter(contender: str, seconds: float = 0.2) -> None:
    """Sleep `seconds` for start-up to finish, then to a random phase of the agents' steps and the manager's loop."""
    time.sleep(seconds + random.uniform(0, 1 if contender == "supervisord" else 0.1))
