"""Text that the runs of one task and key share, so that a growing conversation is stored once, not once per run.

A run's `state` or `result` record may be a manifest: `MANIFEST_PREFIX`, then the JSON `[scope, parts]`. Each part is
literal text, or `[chain, index]` for the text that the deltas of that chain give up to that index. In the scope:

link/CHAIN/INDEX   a delta, `[kept_length, tail]`: truncate the previous text to `kept_length`, and append `tail`
head               the newest `[chain, index]` of each state key, which the next run may extend
ref/RUN/CHAIN      RUN has a manifest that uses CHAIN. With an empty CHAIN, RUN may still extend the head's chains
lock               written with every `ref` record, so that its row lock orders that commit and `release_chains`
"""

from collections import defaultdict
from collections.abc import Iterable

import orjson

from pool.store.database import Database
from pool.store.run_row import RunRow

MANIFEST_PREFIX = "@"  # no JSON text starts with it
HEAD_KEY = "head"
LOCK_KEY = "lock"


def make_scope(task: str, key: str) -> str:
    """Return the record scope that the runs of `task` with `key` share."""
    return f"text/{task}/{key}"


def make_delta_key(chain: str, index: int) -> str:
    """Return the record key of the delta at `index` in `chain`."""
    return f"link/{chain}/{index:010}"


def make_reference_key(run_name: str, chain: str = "") -> str:
    """Return the key of the record which shows that the run `run_name` uses `chain`."""
    return f"ref/{run_name}/{chain}"


def apply_deltas(deltas: Iterable[str]) -> str:
    """Return the text that `deltas`, the values of a chain's records from index 0 on, describe."""
    pieces: list[str] = []
    length = 0
    for kept_length, tail in map(orjson.loads, deltas):
        while length > kept_length:
            piece = pieces.pop()
            if (length := length - len(piece)) < kept_length:
                pieces.append(piece[: kept_length - length])
                break
        pieces.append(tail)
        length = kept_length + len(tail)
    return "".join(pieces)


def resolve_text(db: Database, stored: str | None) -> str | None:
    """Return the JSON text that `stored`, the value of a `state` or `result` record, encodes."""
    if stored is None or not stored.startswith(MANIFEST_PREFIX):
        return stored
    scope, parts = orjson.loads(stored.removeprefix(MANIFEST_PREFIX))
    sql = "SELECT value FROM records WHERE scope = ? AND key >= ? AND key <= ? ORDER BY key"

    def read_chain(chain: str, index: int) -> str:
        return apply_deltas(
            delta for (delta,) in db.query(sql, scope, make_delta_key(chain, 0), make_delta_key(chain, index))
        )

    return "".join(part if isinstance(part, str) else read_chain(*part) for part in parts)


def release_chains(db: Database, deleted_rows: Iterable[RunRow]) -> None:
    """Delete the references of `deleted_rows`, and the chains that no other run uses. Call it in `run_write`."""
    deleted_names: defaultdict[str, set[str]] = defaultdict(set)
    for row in deleted_rows:
        if row.key is not None:
            deleted_names[make_scope(row.task, row.key)].add(row.name)
    if not deleted_names:
        return
    sql = f"SELECT scope FROM records WHERE scope {db.IN_ARRAY} AND key = ? ORDER BY scope {db.FOR_UPDATE}"
    if not (scopes := [scope for (scope,) in db.query(sql, db.make_array(deleted_names), LOCK_KEY)]):
        return
    references: dict[str, list[tuple[str, str]]] = {scope: [] for scope in scopes}
    sql = f"SELECT scope, key FROM records WHERE scope {db.IN_ARRAY} AND key >= 'ref/' AND key < 'ref0'"
    for scope, key in db.query(sql, db.make_array(scopes)):
        run_name, _, chain = key.removeprefix("ref/").rpartition("/")
        references[scope].append((run_name, chain))
    key_ranges = [
        (scope, *key_range)
        for scope in scopes
        for key_range in _find_unused_ranges(db, scope, references[scope], deleted_names[scope])
    ]
    db.execute_many("DELETE FROM records WHERE scope = ? AND key >= ? AND key < ?", key_ranges)


def _find_unused_ranges(
    db: Database, scope: str, references: list[tuple[str, str]], deleted_names: set[str]
) -> list[tuple[str, str]]:
    """Return the key ranges in `scope` that only `deleted_names` need."""
    used_chains = {chain for run_name, chain in references if run_name not in deleted_names}
    if not used_chains:
        return [("", "~")]
    key_ranges = [(f"ref/{name}/", f"ref/{name}0") for name in deleted_names]
    head_chains = {chain for chain, _ in orjson.loads(db.get_record(scope, HEAD_KEY) or "{}").values()}
    if "" in used_chains:
        used_chains |= head_chains
    elif head_chains - used_chains:
        key_ranges.append((HEAD_KEY, f"{HEAD_KEY}0"))
    low = "link/"
    for chain in sorted(used_chains - {""}):
        key_ranges.append((low, f"link/{chain}/"))
        low = f"link/{chain}0"
    return [*key_ranges, (low, "link0")]
