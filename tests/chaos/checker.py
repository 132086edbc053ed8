"""The invariants. Each `check_*` function yields a (kind, details) pair for each violation."""

from collections import Counter, defaultdict
from itertools import groupby

from tests.chaos.observations import filter_records

TASK_STEP_COUNT = 3


def find_violations(observations):
    checks = (
        check_commits,
        check_messages,
        check_tasks,
        check_events,
        check_owners,
        check_kills,
        check_lock,
        check_leaked_processes,
        check_pool_exits,
    )
    return [violation for check in checks for violation in check(observations)]


def check_commits(observations):
    """Check that each run's history has every acknowledged step once, and that its writers never interleave."""
    stored_commits = set()
    for name in observations.runs:
        entries = observations.get_entries(name)
        stored_commits |= {(name, entry["step"], entry["process"]) for entry in entries}
        steps = [entry["step"] for entry in entries]
        state = observations.values.get((name, "state"), 0)
        if duplicates := _find_duplicates(steps):
            yield "duplicate commit", f"{name} has steps {duplicates} more than once"
        elif steps != list(range(state)):
            yield "lost commit", f"{name} has the state {state}, and {len(steps)} steps that end in {steps[-3:]}"
        writers = [process_id for process_id, _ in groupby(entry["process"] for entry in entries)]
        if stale_writers := _find_duplicates(writers):
            yield "commits from two owners", f"{name} has commits by {stale_writers} after those of a later owner"
    for process in observations.processes:
        for ack in process.get_records("ack"):
            if (ack["name"], ack["step"], process.id) not in stored_commits:
                yield "lost commit", f"step {ack['step']} was acknowledged to {process}"


def check_messages(observations):
    """Check the load generator's messages, and the one that each task sends with its last commit."""
    delivered_ids = observations.get_entries("turns", "message")
    received_ids = [id for entry in observations.get_entries("turns") for id in entry.get("received", [])]
    sent_ids = list(dict.fromkeys(record["id"] for record in filter_records(observations.load_records, "message")))
    task_ids = [name for name, run in observations.runs.items() if run == ("task", "done")]
    for destination, actual_ids in (("the history", delivered_ids), ("the turns", received_ids)):
        if lost_ids := {*sent_ids, *task_ids} - set(actual_ids):
            yield "lost message", f"{sorted(lost_ids)[:10]} never reached {destination}"
        if duplicates := _find_duplicates(actual_ids):
            yield "duplicate message", f"{duplicates} reached {destination} more than once"
        if not _is_in_order(sent_ids, actual_ids):
            yield "out of order", f"messages reached {destination} in another order than they were sent"
    attempted_ids = {record["id"] for record in filter_records(observations.load_records, "attempt")}
    if unknown_ids := set(delivered_ids) - attempted_ids:
        yield "duplicate message", f"{sorted(unknown_ids)} were delivered but never sent"
    is_in_turn = False
    for row in observations.histories["turns"]:
        if row.source == "run":
            is_in_turn = "received" not in row.entry
        elif is_in_turn:
            yield "split turn", f"{row.entry} entered the history inside a turn, at seq {row.seq}"


def check_tasks(observations):
    """Check that each acknowledged task finished, and that tasks with one key finished in submission order."""
    ids_by_key = defaultdict(dict)
    for record in filter_records(observations.load_records, "task"):
        id = ids_by_key[record["key"]][record["id"]] = record["id"]
        values = observations.values
        actual = observations.runs.get(id), values.get((id, "state")), values.get((id, "result"))
        if actual != (("task", "done"), TASK_STEP_COUNT, id):
            yield "lost task", f"{id} was acknowledged, and ended as {actual}"
    for key, ids in ids_by_key.items():
        if not _is_in_order(list(ids), observations.get_entries("turns", "message")):
            yield "out of order", f"the tasks with the key {key} finished in another order than they were submitted"


def check_events(observations):
    """Check that the module received each history entry at least once, and that first deliveries are in order."""
    received_seqs = defaultdict(dict)
    records = (record for process in observations.processes for record in process.get_records("event"))
    for record in sorted(records, key=lambda record: record["time"]):
        received_seqs[record["name"]][record["seq"]] = None
    for name, (kind, _) in observations.runs.items():
        if kind in ("stream", "command", "task"):
            missing_seqs = [
                row.seq for row in observations.histories.get(name, []) if row.seq not in received_seqs[name]
            ]
            if lost_seqs := [seq for seq in missing_seqs if (name, seq) not in observations.undelivered_events]:
                yield "lost event", f"the module never received entries {lost_seqs[:10]} of {name}"
            if list(received_seqs[name]) != sorted(received_seqs[name]):
                yield "out of order", f"the module received the entries of {name} in another order"


def check_owners(observations):
    for process in observations.processes:
        if process.get_records("duplicate_owner"):
            yield "two live owners", f"{process} started on host {process.host} while another was alive there"


def check_kills(observations):
    killed_ids = {fault["id"] for fault in observations.get_faults("SIGKILL")}
    for process in observations.processes:
        if not (process.get_records("exit") or process.is_killable or process.id in killed_ids):
            yield "killed without cause", f"{process} has no kill policy, and did not exit normally"


def check_lock(observations):
    """Check that the host lock was held for as long as any process of the workload was alive.

    A subprocess does not hold the lock itself, so it is exempt once its owner, the parent and the guardian are dead.
    """
    kills = observations.get_faults("SIGKILL")
    killed_ids = {fault["id"] for fault in kills}
    kill_times = {(fault["pool"], fault["role"]): fault["time"] for fault in kills}
    end_times = {process.id: process.end_time for process in observations.processes}
    latest_by_host = {}
    for process in observations.processes:
        holder_kill_times = [kill_times.get((process.pool, role)) for role in ("parent", "guardian")]
        is_exempt = (
            process.owner_id
            and all(holder_kill_times)
            and (process.owner_id in killed_ids or end_times.get(process.owner_id, 0) < max(holder_kill_times))
        )
        if process.get_records("unlocked") and not is_exempt:
            yield "lock free", f"{process} found the lock free"
        # A standby takes a released lock before any process sees it free, so also detect overlapping pools.
        previous = latest_by_host.get(process.host)
        if previous and previous.pool != process.pool and previous.end_time > process.start_time:
            yield "lock free", f"{process} started while {previous} was alive"
            previous = None  # Report each overlap once.
        if not previous or previous.end_time < process.end_time:
            latest_by_host[process.host] = process


def check_leaked_processes(observations):
    for record in filter_records(observations.injector_records, "leaked"):
        yield "leaked process", f"{record['role']} {record['id']} of pool {record['pool']}"


def check_pool_exits(observations):
    """Check that an injected fault explains each pool's exit code, and that no pool or client raised an error."""
    for record in filter_records(observations.injector_records, "stalled"):
        yield "stalled", record["text"]
    for record in filter_records(observations.load_records, "error"):
        yield "client error", record["text"]
    allowed_codes = defaultdict(set)
    for record in filter_records(observations.injector_records, "stop"):
        allowed_codes[record["pool"]] |= {0, 3}
    for fault in observations.get_faults():
        codes, log = allowed_codes[fault["pool"]], observations.pool_logs[fault["pool"]]
        match fault["role"], fault["signal"]:
            case "parent", "SIGKILL":
                codes |= {-9, None}
            case "parent", "SIGTERM":  # An interpreter that is still starting has no handler yet.
                codes |= {0, 3} if log else {0, -15}
            case "fork_server", "SIGKILL" | "SIGTERM" if "imports the app ended by" in log:
                codes.add(2)
            case "child", "SIGKILL" if "module:EventRecorder failed" in log:
                codes.add(1)
            case "parent", "SIGSTOP" if "does not answer" in log:  # It was suspended until its lease expired.
                codes.add(1)
    for record in filter_records(observations.injector_records, "exit"):
        if record["code"] not in allowed_codes[record["pool"]]:
            yield "bad exit", f"pool {record['pool']} exited with {record['code']}"
    for pool_index, log in observations.pool_logs.items():
        if "Traceback" in log:
            yield "traceback", f"pool {pool_index}: {log[log.index('Traceback') :][:2000]}"


def _find_duplicates(items):
    return [item for item, count in Counter(items).items() if count > 1][:10]


def _is_in_order(expected, actual):
    index_by_item = {item: index for index, item in enumerate(actual)}
    indexes = [index_by_item[item] for item in expected if item in index_by_item]
    return indexes == sorted(indexes)
