"""The verbs. `pool.cli.group` lists them; the modules that only one verb needs are imported when it runs."""
