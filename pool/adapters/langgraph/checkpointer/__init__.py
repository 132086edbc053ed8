"""A LangGraph checkpointer that keeps its checkpoints in the records of the pool's store."""
