"""What a pool does only on a shared store: its lease, notifications, and outages of the database."""
