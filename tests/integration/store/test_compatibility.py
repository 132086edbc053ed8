"""Which host claims a run that is paused as `incompatible`, and when."""

from contextlib import closing
from functools import partial

import pytest

from pool import UsageError
from pool.core.protocol import Commit, Job, Resume, RunCommandRequest, RunOutcome, Submit
from pool.core.roles import ROLES
from pool.core.specs import Manifest, Spec
from pool.core.transitions import RunExit
from pool.store.address import StoreAddress
from pool.store.batch import apply_one
from pool.store.connect import open_database
from pool.store.operations import hosts, scheduling
from pool.store.operations.commits import Release

INCOMPATIBLE_REASON = "incompatible: the node 'analyse' no longer exists"
FIRST_HOST, SECOND_HOST = (
    hosts.Host.from_manifest(f"{name}/{name}/token", Manifest({"t": Spec("t", "task")}, 1), 600) for name in "ab"
)


@pytest.fixture
def apply_request(database_url):
    """Yield `apply_one` bound to a store in which the run `job` is queued and only `FIRST_HOST` is registered."""
    with closing(open_database(StoreAddress(database_url), writable=True, create=True)) as db:
        apply_one(db, partial(hosts.register_host, host=FIRST_HOST))
        apply_one(db, Submit([Job("job", "t", "null")]))
        yield partial(apply_one, db)


def claim_run(apply_request, host):
    limits = scheduling.ClaimLimits(frozenset(ROLES), 1, frozenset(), frozenset())
    return next(iter(apply_request(partial(scheduling.schedule_runs, host=host, limits=limits)).claims), None)


def reject_run(apply_request, host):
    return apply_request(
        Release("job", claim_run(apply_request, host).epoch, RunExit(RunOutcome("paused", INCOMPATIBLE_REASON)))
    ).status


def get_status(apply_request):
    return apply_request(lambda tx: tx.require_run("job")).status


def test_each_host_claims_an_incompatible_run_once_per_manifest_version(apply_request):
    apply_request(partial(hosts.register_host, host=SECOND_HOST))
    assert reject_run(apply_request, FIRST_HOST) == "queued"
    assert claim_run(apply_request, FIRST_HOST) is None
    assert reject_run(apply_request, SECOND_HOST) == "paused"
    apply_request(partial(hosts.declare_manifest, host=FIRST_HOST))
    assert claim_run(apply_request, SECOND_HOST) is None
    assert reject_run(apply_request, FIRST_HOST) == "paused"


def test_run_is_not_queued_for_a_draining_or_unregistered_host(apply_request):
    apply_request(partial(hosts.register_host, host=SECOND_HOST))
    reject_run(apply_request, FIRST_HOST)
    apply_request(partial(hosts.renew_lease, host=SECOND_HOST, state="draining"))
    assert get_status(apply_request) == "paused"
    apply_request(partial(hosts.renew_lease, host=SECOND_HOST, state="running"))
    assert get_status(apply_request) == "queued"
    apply_request(partial(hosts.unregister_host, host_id=SECOND_HOST.id, reason="stopped"))
    assert get_status(apply_request) == "paused"


def test_resume_requires_force_which_persists_until_the_run_makes_progress(apply_request):
    reject_run(apply_request, FIRST_HOST)
    with pytest.raises(UsageError, match="resume job --force"):
        apply_request(Resume("job"))
    assert apply_request(Resume("job", force=True)) == 1
    for is_progress in (False, True):
        claim = claim_run(apply_request, FIRST_HOST)
        assert "force" in claim.records
        apply_request(Commit("job", claim.epoch, 1, "1", is_progress=is_progress))
        apply_request(Release("job", claim.epoch, RunExit(RunOutcome("drained"))))
    assert "force" not in claim_run(apply_request, FIRST_HOST).records


def test_new_manifest_does_not_resume_a_run_that_an_operator_paused(apply_request):
    reject_run(apply_request, FIRST_HOST)
    apply_request(RunCommandRequest("job", "pause", "under review"))
    apply_request(partial(hosts.declare_manifest, host=FIRST_HOST))
    assert get_status(apply_request) == "paused"
