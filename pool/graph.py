"""The public part of the LangGraph adapter."""

from pool.adapters.langgraph.checkpointer.saver import checkpointer

__all__ = ["checkpointer"]
