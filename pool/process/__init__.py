"""Operating system mechanisms: spawning, tagging, finding and reaping processes, and the store's file lock."""
