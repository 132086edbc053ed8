"""Every verb through the command line, `Client` and HTTP, on a small store and a large one."""

import http.client
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.harness import stores
from benchmarks.harness.dependencies import BIN_DIRECTORY
from benchmarks.harness.postgres import find_free_port
from benchmarks.harness.results import Medians, Ratio, Sample, TrialError, Workload
from benchmarks.harness.systems import configure_drainpool
from benchmarks.harness.trial import PROGRAMS_DIRECTORY, Trial, open_trial

APP_FILE = "verbs_app.py"
ENTRIES_PER_RUN = 250
BATCH_SIZE = 50_000  # keeps a commit well under the size limit
# Finished runs, queued runs, and entries in the stream's history. The small one fills a page of `status`, so each
# verb has the same job on both. Most runs of the large one are queued: a process for each would take minutes.
STORE_SIZES = {"small": (100, 100, 100), "large": (2_000, 98_000, 500_000)}
REPEAT_COUNTS = {"CLI": 3, "Client": 15, "HTTP": 15}
BASELINE_ROW = "bare Python"


class VerbFixture:
    """A running pool, and its three interfaces: the command line, `Client` and HTTP."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.client, self.port = trial, stores.open_client(trial), find_free_port()
        trial.env |= {"DRAINPOOL_TOKEN": secrets.token_hex(), "DRAINPOOL_STORE": stores.get_address(trial)}
        self.start_pool()

    def start_pool(self) -> None:
        self.root_pid = self.trial.spawn(
            [*configure_drainpool(self.trial, APP_FILE), "--http", f"127.0.0.1:{self.port}"]
        )
        self.wait_for_chat()

    def fill_store(self, finished_count: int, queued_count: int, entry_count: int) -> None:
        """Add finished runs, queued runs, and entries in the history of `chat`."""
        names = [self.client.submit("fill_history", ENTRIES_PER_RUN, id="done")]
        for name in names + self.client.submit_many("fill_history", [ENTRIES_PER_RUN] * (finished_count - 1)):
            self.client.result(name, wait=True)
        for offset in range(0, queued_count, BATCH_SIZE):
            self.client.call("queue_backlog", min(BATCH_SIZE, queued_count - offset))
        for offset in range(0, entry_count, BATCH_SIZE):
            self.client.send("chat", min(BATCH_SIZE, entry_count - offset))
            self.trial.collect_events("filled", 1)

    def run_command(self, *argv: object) -> None:
        process = subprocess.run(
            list(map(str, argv)), env=self.trial.env, cwd=self.trial.directory, capture_output=True
        )
        if process.returncode:
            raise TrialError(
                f"`{' '.join(process.args[1:])}` exited with {process.returncode}: {process.stderr.decode()}"
            )

    def send_request(self, method: str, path: str, body: str | None = None) -> None:
        headers = {"Authorization": f"Bearer {self.trial.env['DRAINPOOL_TOKEN']}", "Content-Type": "application/json"}
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            text = response.read()
        finally:
            connection.close()
        if response.status >= 300:
            raise TrialError(f"{method} {path} returned {response.status}: {text.decode()}")

    # Untimed set-up and teardown steps, so that each verb starts on an idle pool.

    def do_nothing(self) -> None:
        pass

    def wait_for_chat(self) -> None:
        self.trial.collect_events("ready", 1)

    def wait_for_tasks(self) -> None:
        self.client.call("fill_history", 0)

    def wait_for_maintenance(self) -> None:
        self.trial.collect_events("pass", 1)

    def pause_chat(self) -> None:
        self.client.drain("chat", wait=True)

    def resume_chat(self) -> None:
        self.pause_chat()
        self.client.resume("chat")
        self.wait_for_chat()

    def restart_chat(self) -> None:
        self.client.restart("chat")
        self.wait_for_chat()

    def resume_pool(self) -> None:
        self.client.resume()
        self.wait_for_chat()

    def restart_pool(self) -> None:
        self.trial.reap(self.root_pid)
        self.start_pool()


@dataclass(frozen=True)
class Verb:
    """One verb's form in each interface that has it, and the untimed steps around each call."""

    name: str
    cli: tuple[object, ...] = ()
    client: Callable[[Any], object] | None = None
    http: tuple[str, ...] = ()
    set_up: Callable[[VerbFixture], None] = VerbFixture.do_nothing
    tear_down: Callable[[VerbFixture], None] = VerbFixture.do_nothing
    repeat_count: int | None = None

    def bind_calls(self, fixture: VerbFixture) -> Iterator[tuple[str, Callable[[], object]]]:
        """Yield the name of each interface that has this verb, and a function that calls the verb through it."""
        if self.cli:
            yield "CLI", partial(fixture.run_command, BIN_DIRECTORY / "drainpool", *self.cli)
        if self.client:
            yield "Client", partial(self.client, fixture.client)
        if self.http:
            yield "HTTP", partial(fixture.send_request, *self.http)


VERBS = [
    Verb(
        "stop", ("stop",), lambda client: client.stop(), tear_down=VerbFixture.restart_pool, repeat_count=3
    ),  # first, so that there is a report
    Verb("check", ("check", PROGRAMS_DIRECTORY / APP_FILE)),
    Verb("status", ("status",), lambda client: client.status()),
    Verb("state", ("state", "chat"), lambda client: client.state("chat")),
    Verb("result", ("result", "done"), lambda client: client.result("done"), ("GET", "/runs/done")),
    Verb("history", ("history", "done"), lambda client: client.history("done")),
    Verb("watch", ("watch", "done"), lambda client: list(client.watch("done")), ("GET", "/runs/done/events")),
    Verb("report", ("report",), lambda client: client.report()),
    Verb("send", ("send", "chat", 0), lambda client: client.send("chat", 0), ("POST", "/runs/chat/messages", "0")),
    Verb(
        "submit",
        ("submit", "fill_history", 0),
        lambda client: client.submit("fill_history", 0),
        ("POST", "/tasks/fill_history", "0"),
        tear_down=VerbFixture.wait_for_tasks,
    ),
    Verb("call", ("call", "fill_history", 0), lambda client: client.call("fill_history", 0)),
    Verb("op", ("op", "noop"), lambda client: client.op("noop")),
    Verb(
        "kick",
        ("kick", "emit_pass"),
        lambda client: client.kick("emit_pass"),
        tear_down=VerbFixture.wait_for_maintenance,
    ),
    Verb(
        "drain",
        ("drain", "chat"),
        lambda client: client.drain("chat"),
        ("POST", "/runs/chat/drain"),
        tear_down=VerbFixture.resume_chat,
    ),
    Verb(
        "resume",
        ("resume", "chat"),
        lambda client: client.resume("chat"),
        ("POST", "/runs/chat/resume"),
        set_up=VerbFixture.pause_chat,
        tear_down=VerbFixture.wait_for_chat,
    ),
    Verb("kill", ("kill", "chat"), lambda client: client.kill("chat"), tear_down=VerbFixture.resume_chat),
    Verb(
        "cancel",
        ("cancel", "chat", "--wait"),
        lambda client: client.cancel("chat", wait=True),
        tear_down=VerbFixture.restart_chat,
    ),
    Verb("restart", ("restart", "chat"), lambda client: client.restart("chat"), tear_down=VerbFixture.wait_for_chat),
    Verb("reload", ("reload",), lambda client: client.reload(), tear_down=VerbFixture.wait_for_chat, repeat_count=3),
    Verb("prune", ("prune", "--older-than", "30d"), lambda client: client.prune("30d")),
    Verb(
        "drain the pool",
        ("drain", "--wait"),
        lambda client: client.drain(wait=True),
        ("POST", "/lifecycle/pre-stop"),
        tear_down=VerbFixture.resume_pool,
    ),
    *(Verb(path, http=("GET", path)) for path in ("/livez", "/readyz", "/metrics")),
]


def _time_call_ms(action: Callable[[], object]) -> float:
    start_time = time.monotonic()
    action()
    return (time.monotonic() - start_time) * 1000


def _time_verbs(fixture: VerbFixture) -> Iterator[tuple[str, str, float]]:
    for _ in range(REPEAT_COUNTS["CLI"]):
        yield BASELINE_ROW, "CLI", _time_call_ms(partial(fixture.run_command, sys.executable, "-c", "pass"))
        fixture.trial.stop_tree(fixture.root_pid)
        yield "run", "CLI", _time_call_ms(fixture.start_pool)
    for verb in VERBS:
        for interface, action in verb.bind_calls(fixture):
            for _ in range(verb.repeat_count or REPEAT_COUNTS[interface]):
                verb.set_up(fixture)
                yield verb.name, interface, _time_call_ms(action)
                verb.tear_down(fixture)


def measure_verbs(_contender: str) -> Iterator[Sample]:
    """Measure the latency of every verb on each store in `STORE_SIZES`."""
    for size, contents in STORE_SIZES.items():
        with open_trial("verbs") as trial:
            fixture = VerbFixture(trial)
            fixture.fill_store(*contents)
            timings = list(_time_verbs(fixture))
        yield from (Sample(name, f"{interface}, {size} (ms)", ms) for name, interface, ms in timings)


def _make_growth_ratio(interface: str) -> Ratio:
    def compute_ratio(medians: Medians) -> float:
        small, large = (f"{interface}, {size} (ms)" for size in STORE_SIZES)
        names = [verb.name for verb in VERBS if getattr(verb, interface.lower())]
        return max(medians[name, large] / medians[name, small] for name in names)

    return Ratio(f"worst verb by {interface}: large store / small", compute_ratio)


WORKLOADS = [
    Workload(
        "verbs",
        "Every verb, on a store of 200 runs and on one of 100,000 (2,000 finished) with a million history entries",
        measure_verbs,
        ["drainpool"],
        round_count=1,
        ratios=[*map(_make_growth_ratio, REPEAT_COUNTS)],
        trial_timeout=400,
    )
]
