"""Benchmarks of drainpool and its peers. `python -m benchmarks --help` lists the workloads."""
