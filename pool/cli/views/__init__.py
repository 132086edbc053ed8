"""Human-readable output: pages built from a status or a stop report, and their plain and terminal renderers."""
