"""The process that imports the app once, and what makes that import safe to fork."""
