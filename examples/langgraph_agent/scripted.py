"""A fake chat model: it looks up the order named, refunds it, and reports the outcome."""

import json
import re
import time
from collections.abc import Iterator
from typing import Any, Self

from langchain_core.language_models.chat_models import BaseChatModel, generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

SECONDS_PER_WORD = 0.05


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **options: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages: list[BaseMessage], *_: Any, **options: Any) -> Iterator[ChatGenerationChunk]:
        request = next(message for message in reversed(messages) if isinstance(message, HumanMessage))
        order = re.search(r"\d+", request.text)
        if order is None:
            text, tool = "Which order is this about?", None
        elif messages[-1] is request:
            text, tool = "Let me look that up.", "look_up"
        elif messages[-1].name == "look_up":
            text, tool = "It arrived broken, so I will ask for a refund.", "refund"
        else:
            text, tool = f"Here is the outcome: {messages[-1].text}", None
        for word in re.findall(r"\S+\s*", text):
            time.sleep(SECONDS_PER_WORD)
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        if order and tool:
            call = {"name": tool, "args": json.dumps({"order": order[0]}), "id": f"call-{len(messages)}", "index": 0}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))
