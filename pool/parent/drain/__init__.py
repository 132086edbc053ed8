"""Waiting for runs to end, each within its budget. `state_machine` has the whole order, with no I/O."""
