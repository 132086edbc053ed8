"""A support agent that asks a person before it refunds an order.

It runs offline, on a scripted model. For a real one: MODEL=provider:name drainpool run app.py
"""

import os

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.config import get_stream_writer
from scripted import ScriptedModel

from pool import App


def look_up(order: str) -> str:
    """Find an order by its number."""
    get_stream_writer()({"looking up": order})
    return f"Order {order}: one teapot, $40, arrived broken."


def refund(order: str) -> str:
    """Refund an order in full."""
    # A tool that is cancelled or killed runs again, so give a real payment API the order as its idempotency key.
    return f"Refunded order {order}."


agent = create_agent(
    os.environ.get("MODEL") or ScriptedModel(),
    tools=[look_up, refund],
    system_prompt="You work in customer support. Look an order up before you refund it.",
    middleware=[HumanInTheLoopMiddleware({"refund": True})],
)

app = App()
app.graph("support", agent, cancel_after=5)
