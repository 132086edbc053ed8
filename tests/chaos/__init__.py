"""Seeded fault injection against real pools, verified by a checker that shares no code with the product."""
