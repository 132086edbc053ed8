"""Stream sources for the HTTP and orchestrator tests."""

# Counts from its checkpoint, so that a lost or repeated step is visible in its history.
COUNTER = """
@app.stream
def counter(run):
    count = run.state or 0
    while True:
        run.append(count)
        count += 1
        run.checkpoint(count)
        run.sleep(0.02)
"""


def make_slow_stream(policy=""):
    """Return the source of a stream with the stop `policy`, which blocks until the test releases the marker `step`."""
    return f"""
@app.stream({policy})
def slow(run):
    block_until_released("step")
    run.checkpoint(run.drain_reason or run.state)
    run.sleep(1000)
"""


def assert_counted_once(harness):
    entries = harness.get_history_entries("counter")
    assert entries and entries == list(range(harness.client.state("counter")))
