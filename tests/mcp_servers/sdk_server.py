"""A server made with the SDK alone. Run it to serve over stdio."""

import os

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError


def build():
    server = MCPServer("sums", log_level="CRITICAL")
    arrived, gates = [], {}

    @server.tool()
    async def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool()
    async def meet(number: int, among: int) -> int:
        """Answer only when `among` calls are waiting."""
        gate = gates.setdefault(among, anyio.Event())
        arrived.append(number)
        if len(arrived) == among:
            gate.set()
        await gate.wait()
        return number

    @server.tool()
    async def fail() -> str:
        raise ToolError("out of paper")

    @server.tool()
    async def picture():
        return ["A dot.", Image(data=b"dot", format="png")]

    @server.tool()
    async def process() -> str:
        return f"{os.getpid()} {os.environ.get('GREETING')}"

    @server.tool()
    async def crash() -> str:
        os._exit(1)

    return server


if __name__ == "__main__":
    build().run()
