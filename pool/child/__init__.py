"""The code that runs in a child process, beside the user's. Each page that it touches is copied once for each child.

`main` is the process and `connection` its pipe. `execution` executes one run with a runner from `runners`. The run's
state is in `session`, `drain` and `cancellation`, and its public interface in `run`.
"""
