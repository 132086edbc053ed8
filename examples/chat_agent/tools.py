"""An MCP server with one tool. Usage: python tools.py PORT"""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("files", log_level="WARNING")


@server.tool()
def count_words(file: str) -> int:
    """Count the words of a file in the current directory."""
    if Path(file).name != file:
        raise ToolError(f"{file} is not in the current directory")
    try:
        return len(Path(file).read_bytes().split())
    except OSError as error:
        raise ToolError(error.strerror) from None


if __name__ == "__main__":
    # Stateless, so that a restart of the server has no session to lose.
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]), stateless_http=True)
