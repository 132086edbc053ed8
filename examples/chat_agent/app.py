"""A chat agent that calls tools on an MCP server, and can be stopped at any step of a turn."""

import os
import sys
from pathlib import Path

import mcp
import model

from pool import App, AsyncRun

PORT = os.environ.get("TOOLS_PORT", "8765")
URL = f"http://127.0.0.1:{PORT}/mcp"

app = App(budget=10)
app.server("tools", [sys.executable, Path(__file__).with_name("tools.py"), PORT], ready=f"127.0.0.1:{PORT}")


@app.stream
async def assistant(run: AsyncRun) -> None:
    async with mcp.Client(URL) as tools:
        while True:
            await run.receive()  # the messages are now in the history; later ones wait for the end of the turn
            await run_turn(run, tools)


async def run_turn(run: AsyncRun, tools: mcp.Client) -> None:
    """Run one turn. `run.state` is the tool call that has no result yet, if any, so a resumed turn starts there."""
    while True:
        if call := run.state:
            result = await tools.call_tool(call["name"], call["arguments"])
            run.append({"role": "tool", "content": result.content[0].text})
            await run.checkpoint(None)
        reply = await model.generate_reply(await run.history())
        run.append(reply)
        if "tool_call" not in reply:
            await run.end_turn(None)
            return
        await run.checkpoint(reply["tool_call"])
