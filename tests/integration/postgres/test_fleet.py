"""Three pools under constant load and a sequence of faults: no acknowledged write is lost, repeated or reordered."""

import signal
import threading

from pool import Client
from tests.integration.postgres.hosts import count_runs_by_host, kill_host_processes, wait_for_host_removal
from tests.support.polling import WAIT_TIMEOUT, run_in_background, wait_until

APP = """
app = App(workers=2)

@app.stream(replicas=3)
def agent(run):
    total = run.state or 0
    while True:
        messages = run.receive()
        run.checkpoint(total)  # lets a fault also occur in the middle of a turn
        run.append(messages)
        total += len(messages)
        run.end_turn(total)

@app.task
def job(run):
    if run.state is None:
        run.send("agent", f"begin {run.input}")
        run.checkpoint("begun")
    run.send("agent", f"end {run.input}")
    return run.input
"""
AGENTS = ("agent", "agent-1", "agent-2")
KEYS = ("x", "y")
MAX_BACKLOG = 3  # unfinished tasks per key; bounds the queue on a slow machine


class LoadGenerator:
    """Sends numbered messages to each agent and submits numbered tasks for each key. Only `Client` retries."""

    def __init__(self, database_url):
        self.acknowledged_counts = dict.fromkeys((*AGENTS, *KEYS), 0)
        self._client = Client(database_url)
        self._stop_requested = threading.Event()

    def __enter__(self):
        self._future = run_in_background(self._generate_load)
        return self

    def __exit__(self, *_):
        self._stop_requested.set()
        with self._client:
            self._future.result(WAIT_TIMEOUT)

    def wait_for_progress(self, harness):
        """Wait until each agent has processed more than is now acknowledged, and each key has finished a later task."""
        initial_counts = dict(self.acknowledged_counts)

        def has_progressed():
            assert not self._future.done(), self._future.exception()
            return all(
                get_processed_count(harness, name) > count_expected_messages(name, initial_counts) for name in AGENTS
            ) and all(is_done(harness.client, f"{key}{initial_counts[key]}") for key in KEYS)

        wait_until(has_progressed, "further messages and tasks to be processed")

    def _generate_load(self):
        client, counts = self._client, self.acknowledged_counts
        while not self._stop_requested.wait(0.02):
            for name in AGENTS:
                client.send(name, counts[name])
                counts[name] += 1
            for key in KEYS:
                if counts[key] < MAX_BACKLOG or is_done(client, f"{key}{counts[key] - MAX_BACKLOG}"):
                    run_id = f"{key}{counts[key]}"
                    client.submit("job", run_id, id=run_id, key=key)
                    counts[key] += 1


def count_expected_messages(name, counts):
    """Return how many messages the agent `name` receives for `counts`. Each task sends two to the first agent."""
    return counts[name] + (2 * sum(counts[key] for key in KEYS) if name == "agent" else 0)


def get_processed_count(harness, name):
    return harness.client.state(name) or 0


def is_done(client, run_id):
    return client.describe(run_id)["status"] == "done"


def test_no_message_or_task_is_lost_repeated_or_reordered_by_any_fault(postgres_harness, postgres):
    postgres_harness.write_app(APP)
    pools = {}

    def launch_host(host, lease=600):
        pools[host] = postgres_harness.launch_pool("--host", host, "--lease", str(lease), env={"HOST_NAME": host})

    def wait_for_steady_state(*hosts):
        wait_until(
            lambda: count_runs_by_host(postgres_harness) == dict.fromkeys(hosts, 1), f"a stream on each of {hosts}"
        )
        load.wait_for_progress(postgres_harness)

    launch_host("a")
    launch_host("b")
    launch_host("c", lease=2)  # the only host whose lease must expire
    wait_until(lambda: count_runs_by_host(postgres_harness))
    with LoadGenerator(postgres_harness.store) as load:
        wait_for_steady_state("a", "b", "c")

        pools["c"].send_signal(signal.SIGSTOP)
        wait_for_host_removal(postgres_harness, postgres, "c")
        load.wait_for_progress(postgres_harness)
        pools["c"].send_signal(signal.SIGCONT)
        wait_for_steady_state("a", "b", "c")

        postgres.restart()
        wait_for_steady_state("a", "b", "c")

        kill_host_processes(postgres_harness, "c")
        launch_host("d")
        wait_for_steady_state("a", "b", "d")

        pools["a"].wait_for_guardian()
        pools["a"].kill()
        launch_host("e")
        wait_for_steady_state("b", "d", "e")

        postgres.crash()
        postgres.start()
        wait_for_steady_state("b", "d", "e")

        for old_host, new_host in ("bf", "dg", "eh"):
            launch_host(new_host)
            pools[new_host].wait_for_log("running app.py")
            assert pools[old_host].terminate_and_wait() == 0
        wait_for_steady_state("f", "g", "h")

    counts = load.acknowledged_counts
    run_ids = {key: [f"{key}{number}" for number in range(counts[key])] for key in KEYS}
    for run_id in (run_id for key in KEYS for run_id in run_ids[key]):
        assert postgres_harness.client.result(run_id, wait=True) == run_id
    expected_counts = {name: count_expected_messages(name, counts) for name in AGENTS}
    wait_until(
        lambda: all(get_processed_count(postgres_harness, name) >= expected_counts[name] for name in AGENTS),
        "the last turns",
    )
    assert [pools[host].terminate_and_wait() for host in "fgh"] == [0, 0, 0]

    for name in AGENTS:
        history = postgres_harness.client.history(name)
        assert [line["seq"] for line in history] == list(range(1, len(history) + 1))
        messages = [line["entry"] for line in history if line["source"] != "run"]
        assert [message for message in messages if isinstance(message, int)] == list(range(counts[name]))
        assert [message for line in history if line["source"] == "run" for message in line["entry"]] == messages
        assert get_processed_count(postgres_harness, name) == len(messages) == expected_counts[name]
    task_messages = [entry for entry in postgres_harness.get_history_entries("agent") if isinstance(entry, str)]
    for key in KEYS:
        expected_messages = [f"{event} {run_id}" for run_id in run_ids[key] for event in ("begin", "end")]
        assert [message for message in task_messages if f" {key}" in message] == expected_messages
