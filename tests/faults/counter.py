"""A stream that writes a marker for each acknowledged commit, and the assertion that none of them is lost."""

COUNTER = """
    @app.stream(retries=1000)
    def counter(run):
        while True:
            step = run.state or 0
            run.append(step)
            run.checkpoint(step + 1)
            write_marker("acknowledged", step)
            run.sleep(0.01)
"""


def wait_for_more_commits(harness):
    harness.wait_for_marker("acknowledged", len(harness.read_marker("acknowledged")) + 2)


def assert_no_commit_lost(harness):
    acknowledged, entries = list(map(int, harness.read_marker("acknowledged"))), harness.get_history_entries("counter")
    assert entries == list(range(harness.client.state("counter")))
    assert acknowledged == sorted(set(acknowledged))
    assert acknowledged[-1] in entries
