"""Pairs of graphs, before and after a deploy. Each stops at an interrupt; `is_new` selects the version."""

import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt
from pydantic import BaseModel, create_model

LogChannel = Annotated[list, operator.add]


def request_approval(state):
    return {"log": [interrupt("approve?")]}


def make_sequence(*nodes, state=None, **keys):
    builder = StateGraph(state or TypedDict("State", {"log": LogChannel, **keys}))
    return builder.add_sequence(nodes).add_edge(START, nodes[0][0])


def rename_node(is_new):
    return make_sequence(("review" if is_new else "approval", request_approval))


def rename_send_target(is_new):
    name = "review" if is_new else "approval"
    builder = make_sequence(("split", lambda state: {})).add_node(name, request_approval)
    return builder.add_conditional_edges("split", lambda state: [Send(name, {})])


def rename_join_source(is_new):
    name = "fetch_v2" if is_new else "fetch"
    builder = make_sequence(("first", lambda state: {}), ("approval", request_approval)).add_node(
        name, lambda state: {}
    )
    return builder.add_node("join", lambda state: {}).add_edge(START, name).add_edge([name, "approval"], "join")


def rename_successor_of_finished_node(is_new):
    builder = make_sequence(("fetch", lambda state: {}), ("send_v2" if is_new else "send", lambda state: {}))
    return builder.add_node("approval", request_approval).add_edge(START, "approval")


def rename_subgraph_node(is_new):
    return make_sequence(("inner", rename_node(is_new).compile()))


def rename_hidden_subgraph_node(is_new):
    hidden = [rename_node(is_new).compile()]
    return make_sequence(("call", lambda state: hidden[0].invoke({})))


def rename_entrypoint(is_new):
    def approve(input):
        return {"log": [interrupt("approve?")]}

    approve.__name__ = "review" if is_new else "approve"
    return entrypoint()(approve)


def rename_key(is_new, annotation=int, value=500):
    key = "refund" if is_new else "amount"
    return make_sequence(("set", lambda state: {key: value}), ("approval", request_approval), **{key: annotation})


def rename_delta_key(is_new):
    channel = DeltaChannel(lambda items, updates: [*items, *(item for update in updates for item in update)])
    return rename_key(is_new, Annotated[list, channel], [500])


def rename_key_of_pending_write(is_new):
    key = "refund" if is_new else "amount"
    return (
        make_sequence(("set", lambda state: {key: 500}), **{key: int})
        .add_node("approval", request_approval)
        .add_edge(START, "approval")
    )


def change_model_field(is_new):
    state = create_model("State", log=(LogChannel, []), amount=(list if is_new else int, None))
    return make_sequence(("set", lambda state: {"amount": 500}), ("approval", request_approval), state=state)


def add_dataclass_field(is_new):
    @dataclass
    class OldState:
        log: LogChannel

    @dataclass
    class NewState(OldState):
        amount: int

    return make_sequence(("approval", request_approval), state=NewState if is_new else OldState)


def change_typed_dict_key(is_new):
    return make_sequence(
        ("set", lambda state: {"amount": 500}), ("approval", request_approval), amount=str if is_new else int
    )


def add_nested_model_field(is_new):
    global Order

    class Order(BaseModel):
        number: int
        if is_new:
            currency: str

    return make_sequence(("set", lambda state: {"order": Order(number=1)}), ("approval", request_approval), order=Order)


def change_what_is_not_pending(is_new):
    """Change only nodes and keys that the stored run does not need. In both versions `mistyped` violates its type."""
    keys = {"amount": int | None, "added": str} if is_new else {"amount": int, "unused": int, "cleared": int}
    first = ("set_v2" if is_new else "set", lambda state: {"amount": 500, "mistyped": "text", "cleared": None})
    return make_sequence(
        first, ("approval", request_approval), ("end_v2" if is_new else "end", lambda state: {}), mistyped=int, **keys
    )


# The incompatibility that the new version of each graph reports.
CAUSES = {
    rename_node: "pending node 'approval' no longer exists",
    rename_send_target: "pending node 'approval' no longer exists",
    rename_join_source: "pending node 'join' no longer joins ['fetch', 'approval']",
    rename_successor_of_finished_node: "pending node 'send' no longer exists",
    rename_subgraph_node: "in subgraph 'inner', pending node 'approval' no longer exists",
    rename_hidden_subgraph_node: "in subgraph 'call', pending node 'approval' no longer exists",
    rename_entrypoint: "the node that asked the pending question was renamed",
    rename_key: "state key 'amount' holds a value and no longer exists",
    rename_delta_key: "state key 'amount' holds a value and no longer exists",
    rename_key_of_pending_write: "state key 'amount' holds a value and no longer exists",
    change_model_field: "state key 'amount' does not fit its type",
    add_dataclass_field: "missing 1 required positional argument: 'amount'",
    change_typed_dict_key: "state key 'amount' does not fit its type",
    add_nested_model_field: "state key 'order.currency' does not fit its type",
}
