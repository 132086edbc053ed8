"""The code that executes each kind of run. `registry` has the table from kinds to runners."""
