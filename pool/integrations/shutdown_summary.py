"""Short descriptions of a drain or a stop, for systemd's status and Kubernetes' termination log."""

import re
from collections import Counter

from pool.core.codec import escape_unprintable
from pool.core.reports import StopReport
from pool.core.statuses import StopOutcome
from pool.parent.drain.executor import format_pending_waits
from pool.parent.observer import PoolHandle, PoolSnapshot

_MAX_REASON_LENGTH = 200


def format_drain_progress(pool: PoolHandle, snapshot: PoolSnapshot) -> str:
    """Describe in one line what `pool`, which is draining or stopping at `snapshot`, is still waiting for."""
    waits = dict.fromkeys(map(format_pending_waits, pool.list_pending_waits()))
    if snapshot.stop_reason:
        activity, remaining_runs = "stopping", pool.list_runs()
    else:
        activity, remaining_runs = "draining", [run for run in pool.list_runs() if run.is_draining]
    if waits:
        detail = "; ".join(waits)
    elif remaining_runs:
        detail = f"left running: {', '.join(run.label for run in remaining_runs)}"
    else:
        detail = "nothing is left to wait for"
    return escape_unprintable(f"{activity} ({snapshot.rejection_reason:.{_MAX_REASON_LENGTH}}): {detail}")


def format_stop_summary(snapshot: PoolSnapshot, report: StopReport | None) -> list[str]:
    """Describe the errors of `snapshot`, then `report`. The most important line is first, because readers truncate."""
    lines = [f"failed: {error}" for error in snapshot.errors]
    if report is None:
        lines.append(f"stopped before it had started ({snapshot.stop_reason})")
        return list(map(escape_unprintable, lines))
    drained = StopOutcome.DRAINED
    children = sorted(report["children"], key=lambda child: (child["outcome"] == drained, -child["seconds"]))
    outcome_counts = Counter(child["outcome"] for child in children)
    totals = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcome_counts.items())) or "no children"
    lines.append(f"stopped in {report['seconds']:.3f}s ({report['reason']:.{_MAX_REASON_LENGTH}}): {totals}")
    # List every child that did not drain or, if all did, the slowest.
    for child in children[: max(len(children) - outcome_counts[drained], 1)]:
        location = _format_location(child["stack"] or "")
        lines.append(f"{child['label']} {child['outcome']} after {child['seconds']:.3f}s{location}")
    return list(map(escape_unprintable, lines))


def _format_location(stack: str) -> str:
    """Name the innermost frame of `stack` that is in the app's code or, if there is none, in a library."""
    # `faulthandler`, which dumps a child that is blocked in a C call, prints this header and reverses the order.
    _, reversed_header, stack = stack.rpartition("(most recent call first)")
    frames = re.findall(r'^ *(File "[^<].*)', stack, re.MULTILINE)[:: 1 if reversed_header else -1]
    return f", at {min(frames, key=lambda frame: '/lib/python' in frame)}" if frames else ""
