"""Present results as tables and as a plot."""
