"""The background jobs, in a module of their own so that the pool's children need not import the web app."""

from math import isqrt

from pool import App, Run

CHUNK_SIZE = 20_000

app = App(workers=4, budget=10)


def is_prime(number: int) -> bool:
    return number > 1 and all(number % divisor for divisor in range(2, isqrt(number) + 1))


@app.task
def count_primes(run: Run) -> int:
    below = run.input
    state = run.state or {"checked": 0, "primes": 0}
    for start in range(state["checked"], below, CHUNK_SIZE):
        end = min(start + CHUNK_SIZE, below)
        state = {"checked": end, "primes": state["primes"] + sum(map(is_prime, range(start, end)))}
        run.checkpoint(state)
    return state["primes"]
