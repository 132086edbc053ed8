"""The checker's input: the store's tables, and the event logs of the workload, load generator and fault injector."""

import json
from collections import defaultdict
from typing import NamedTuple

from tests.chaos.event_log import read_records
from tests.chaos.sql import execute_sql


class ObservedProcess(NamedTuple):
    """One process of the workload, as its `ProcessLog` describes it."""

    id: str
    name: str
    host: str
    pool: int
    is_killable: bool
    owner_id: str | None
    records: list[dict]

    @property
    def start_time(self):
        return self.records[0]["time"]

    @property
    def end_time(self):
        return self.records[-1]["time"]

    def get_records(self, record_type):
        return filter_records(self.records, record_type)

    def __str__(self):
        return f"{self.name} (process {self.id} of pool {self.pool})"


class HistoryRow(NamedTuple):
    seq: int
    source: str
    entry: object


def filter_records(records, record_type):
    return [record for record in records if record["type"] == record_type]


class Observations:
    """Everything that a finished chaos run left in `directory` and `store`."""

    def __init__(self, directory, store):
        self.injector_records = read_records(directory / "fault_injector")
        self.load_records = read_records(directory / "load_generator")
        self.pool_logs = {int(path.stem): path.read_text(errors="replace") for path in (directory / "logs").iterdir()}
        self.processes = []
        for path in (directory / "processes").iterdir():
            if (records := read_records(path)) and records[0]["type"] == "start":
                fields = (records[0][key] for key in ObservedProcess._fields[1:-1])
                self.processes.append(ObservedProcess(path.name, *fields, records))
        self.processes.sort(key=lambda process: process.start_time)

        rows = execute_sql(store, "SELECT name, kind, status FROM runs")
        self.runs = {name: (kind, status) for name, kind, status in rows}
        rows = execute_sql(store, "SELECT scope, key, value FROM records WHERE key IN ('state', 'result')")
        self.values = {(scope, key): json.loads(value) for scope, key, value in rows}
        self.histories = defaultdict(list)
        rows = execute_sql(store, "SELECT name, seq, source, entry FROM history ORDER BY name, seq")
        for name, seq, source, entry in rows:
            self.histories[name].append(HistoryRow(seq, source, json.loads(entry)))
        self.undelivered_events = set(execute_sql(store, "SELECT name, seq FROM events WHERE source IS NOT NULL"))

    def get_entries(self, name, source="run"):
        return [row.entry for row in self.histories.get(name, []) if row.source == source]

    def get_faults(self, signal_name=None):
        faults = filter_records(self.injector_records, "fault")
        return [fault for fault in faults if signal_name in (None, fault["signal"])]
