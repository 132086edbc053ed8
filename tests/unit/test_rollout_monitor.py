"""How many children a reload may have started and not yet verified, on a fake clock."""

from unittest.mock import Mock

from pool.parent.lifecycle.rollout import RolloutMonitor


def list_batch_sizes(declarations):
    """Return how many children are replaced between one `min_uptime` and the next."""
    timers = []
    monitor = RolloutMonitor(Mock(call_later=lambda seconds, callback: timers.append(callback)), min_uptime=1)
    pending, batch_sizes = list(declarations), []
    while pending:
        while pending and monitor.can_replace(pending[0]):
            child = Mock()
            child.name, child.spec.name = len(pending), pending.pop(0)
            monitor.watch_run(child)
        batch_sizes.append(len(timers))
        while timers:
            timers.pop()()
    return batch_sizes


def test_batches_double():
    assert list_batch_sizes("a" * 20) == [1, 1, 2, 4, 8, 4]


def test_the_first_replica_of_each_declaration_is_verified_before_the_second_is_replaced():
    assert list_batch_sizes("aaaabbbb") == [1, 1, 2, 1, 3]
