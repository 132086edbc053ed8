"""Child processes, the runs in them, and the fork servers that start them."""
