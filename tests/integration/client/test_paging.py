"""Pages of history and of records are bounded in bytes, even when large values follow many small ones."""

import tracemalloc
from contextlib import closing

import pytest

from pool.core.protocol import ReadHistory, ReadRecords
from pool.core.specs import Manifest, Spec
from pool.store.address import StoreAddress
from pool.store.batch import apply_one
from pool.store.connect import open_database
from pool.store.operations import hosts

MIB = 2**20
VALUES = ["0"] * 1360 + [f'"{"x" * MIB}"'] * 40


def write_values(tx):
    hosts.register_host(tx, hosts.Host.from_manifest("a/lock/token", Manifest({"s": Spec("s", "stream")}, 1), 600))
    for index, value in enumerate(VALUES):
        tx.append_entry(tx.require_run("s"), "run", value)
        tx.put_record("scope", f"{index:05}", value)


def read_history_pages(database):
    last_sequence = 0
    while page := apply_one(database, ReadHistory("s", last_sequence)):
        yield page
        last_sequence = page[-1][0]


def read_record_pages(database):
    lower_bound, has_more = "", True
    while has_more:
        page, has_more = apply_one(database, ReadRecords("scope", lower_bound, "z"))
        yield page
        lower_bound = page and page[-1][0] + "!"


@pytest.mark.parametrize("read_pages", [read_history_pages, read_record_pages])
@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_peak_memory_is_bounded_when_large_values_follow_small_ones(request, tmp_path, store, read_pages):
    address = StoreAddress(request.getfixturevalue("database_url") if store == "postgres" else tmp_path / "store")
    with closing(open_database(address, writable=True, create=True)) as database:
        apply_one(database, write_values)
        tracemalloc.start()
        try:
            sizes = [len(row[-1]) for page in read_pages(database) for row in page]
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert sizes == list(map(len, VALUES))
    assert peak_bytes < 16 * MIB
