"""How long the event loop lets events accumulate before it polls.

Waking for each event takes processor time from the children and the writer. Without this delay and
`child.warmup.rehearse_drain`, a stop of 64 waiting streams takes about a third longer.
"""

import os

from pool.parent.children.manager import ChildManager
from pool.parent.state import Phase, PoolState

_PROCESSOR_COUNT = len(os.sched_getaffinity(0))
_MAX_SMALL_BATCH = 4
_DELAY_DURING_BATCH = 0.003
_DELAY_PER_DRAIN = 0.00004 / _PROCESSOR_COUNT
_MAX_STOP_DELAY = 0.01
_DELAY_PER_FORK = 0.001 / _PROCESSOR_COUNT
_MAX_COUNTED_FORKS = 4 * _PROCESSOR_COUNT  # so that running children's commits wait for 4 ms at most


def compute_poll_delay(state: PoolState, children: ChildManager) -> float:
    """Return the seconds to wait: about as long as `children` will be queueing for the processors."""
    writer = children.writer
    if writer.in_flight_count > _MAX_SMALL_BATCH:  # This thread and the writer would contend for the GIL at every row.
        return _DELAY_DURING_BATCH
    if state.phase is Phase.STOPPING:
        return min((len(children.runs) - writer.outstanding_count) * _DELAY_PER_DRAIN, _MAX_STOP_DELAY)
    return min(len(children.pending_forks), _MAX_COUNTED_FORKS) * _DELAY_PER_FORK
