"""An app with something for every verb to act on, and tasks that fill its store."""

import probe

from pool import App, Run

app = App()


def append_entries(run: Run, entry_count: int) -> None:
    for index in range(entry_count):
        run.append({"role": "assistant", "content": f"entry {index}"})


@app.stream
def chat(run: Run) -> None:
    """Append as many history entries as each message specifies."""
    probe.emit_event("ready")
    while True:
        entry_count = sum(run.receive())
        append_entries(run, entry_count)
        run.end_turn({"entries": entry_count})
        if entry_count:
            probe.emit_event("filled")


@app.task
def fill_history(run: Run) -> int:
    append_entries(run, run.input)
    return run.input


@app.task
def queue_backlog(run: Run) -> None:
    """Queue runs that stay queued, behind the first with their key."""
    for _ in range(run.input):
        run.submit("wait_for_answer", None, key="backlog")


@app.task
def wait_for_answer(run: Run) -> None:
    run.interrupt("never answered")


@app.operation
def noop(run: Run) -> None:
    pass


@app.maintenance(every=3600)
def emit_pass(run: Run) -> None:
    probe.emit_event("pass")
