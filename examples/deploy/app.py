"""The app that the unit file, the Dockerfile and the manifests deploy."""

from pool import App, Run

app = App(budget=20)


@app.stream(replicas=4)
def crawler(run: Run) -> None:
    page = run.state or 0
    while True:
        run.append({"page": page})
        page += 1
        run.checkpoint(page)
        run.sleep(1)


@app.task
def count_words(run: Run) -> int:
    return len(run.input.split())
