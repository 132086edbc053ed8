"""Computes a run's next status after its process has exited. No I/O."""

from typing import NamedTuple

from pool.core.protocol import RunOutcome
from pool.core.roles import ROLES
from pool.core.specs import NEVER
from pool.core.statuses import ExitKind, RunCommand, RunStatus
from pool.errors import STOPPING

HEALTHY_SECONDS = 60.0  # the uptime that resets a resident's failure counts
_INITIAL_BACKOFF = 0.1
_MAX_BACKOFF = 30.0
_MAX_JITTER = 0.25  # the fraction by which a backoff may be shortened
_RESTART_DELAY = 1.0


class RunExit(NamedTuple):
    """How an attempt ended, with the settings of its `Spec` that decide what follows."""

    outcome: RunOutcome
    seconds: float = 0.0  # the attempt's duration
    is_draining: bool = False
    retries: int | None = None
    max_failures: int | None = None
    every: float | None = None


class FailureCounts(NamedTuple):
    """The two counts of a run's failed attempts."""

    consecutive: int = 0  # since the last progress; `retries` limits it
    total: int = 0  # sets the backoff; `max_failures` limits it

    def increment(self) -> "FailureCounts":
        """Return the counts after one more failure."""
        return FailureCounts(self.consecutive + 1, self.total + 1)

    def reaches_limit(self, retries: int | None, max_failures: int | None) -> bool:
        """Return whether either count has reached its limit. A limit of None is never reached."""
        limits = zip(self, (retries, max_failures), strict=True)
        return any(limit is not None and count >= max(limit, 1) for count, limit in limits)


class Transition(NamedTuple):
    """The values that a run's row takes after an exit."""

    status: RunStatus
    reason: str | None
    failures: FailureCounts = FailureCounts()
    delay: float = 0.0  # seconds until the run is due again


def compute_backoff(failure_count: int, jitter: float) -> float:
    """Return the seconds to wait after `failure_count` failures. `jitter` is a random number in [0, 1)."""
    return min(_INITIAL_BACKOFF * 2.0 ** min(failure_count - 1, 16), _MAX_BACKOFF) * (1 - _MAX_JITTER * jitter)


def get_next_status(
    kind: str,
    run_exit: RunExit,
    failures: FailureCounts,
    pending_command: str | None,
    command_reason: str | None,
    jitter: float = 0.0,
) -> Transition:
    """Return the transition of a run of `kind` that had `failures` before `run_exit`.

    `pending_command` is the `RunCommand`, given for `command_reason`, that was waiting for the process to exit.
    """
    role = ROLES[kind]
    exit_kind, reason = run_exit.outcome.kind, run_exit.outcome.reason
    # Uptime shows health only for a resident: a task that fails slowly is still failing.
    is_healthy = role.is_resident and run_exit.seconds >= HEALTHY_SECONDS
    if is_healthy or (role.is_resident and exit_kind in (ExitKind.DONE, ExitKind.EXITED)):
        failures = FailureCounts()
    elif role.is_resident and exit_kind == ExitKind.DRAINED:  # It was not failing, so the backoff is reset.
        failures = failures._replace(total=failures.consecutive)

    if exit_kind == ExitKind.DONE and not role.is_periodic:
        return Transition(RunStatus.DONE, None)
    if pending_command == RunCommand.CANCEL or (pending_command and role.is_ephemeral):
        return Transition(RunStatus.CANCELLED, command_reason)
    if role.is_ephemeral:
        return _get_ephemeral_transition(exit_kind, reason)
    if exit_kind == ExitKind.INTERRUPTED:
        return Transition(RunStatus.INTERRUPTED, reason, failures)
    if pending_command in (RunCommand.PAUSE, RunCommand.KILL):
        return Transition(RunStatus.PAUSED, command_reason, failures)
    if pending_command in (RunCommand.RESTART, RunCommand.KICK) and exit_kind != ExitKind.PAUSED:
        return Transition(RunStatus.QUEUED, command_reason)

    match exit_kind:
        case ExitKind.DONE:
            interval = NEVER if run_exit.every is None else run_exit.every
            return Transition(RunStatus.QUEUED, "waits for its next pass", delay=interval)
        case ExitKind.EXITED:
            return Transition(RunStatus.BACKOFF, reason, failures, 0 if is_healthy else _RESTART_DELAY)
        case ExitKind.FAILED if run_exit.is_draining:  # The drain may have caused the failure, so it is not counted.
            return Transition(RunStatus.BACKOFF, reason, failures, _INITIAL_BACKOFF)
        case ExitKind.FAILED:
            failures = failures.increment()
            if run_exit.outcome.is_permanent or failures.reaches_limit(run_exit.retries, run_exit.max_failures):
                return Transition(RunStatus.FAILED, reason, failures)
            return Transition(RunStatus.BACKOFF, reason, failures, compute_backoff(failures.total, jitter))
        case ExitKind.KILLED if not run_exit.is_draining:
            # The whole pool died, possibly because this run exhausted the memory. The next claim applies the limits.
            # It backs off from the second failure on, so that the other runs do not always start together with it.
            failures = failures.increment()
            delay = compute_backoff(failures.consecutive, jitter) if failures.consecutive > 1 else 0
            return Transition(RunStatus.KILLED, reason, failures, delay)
    return Transition(RunStatus(exit_kind), reason, failures)  # drained, killed or paused


def _get_ephemeral_transition(exit_kind: ExitKind, reason: str | None) -> Transition:
    """Return the final status of an ephemeral run that ended without a result."""
    if exit_kind == ExitKind.FAILED:
        return Transition(RunStatus.FAILED, reason)
    if exit_kind == ExitKind.INTERRUPTED:
        return Transition(RunStatus.CANCELLED, "it asked a question, which needs a durable run: use submit")
    return Transition(RunStatus.CANCELLED, reason if exit_kind in (ExitKind.PAUSED, ExitKind.EXITED) else STOPPING)
