import socket
import threading

import anyio
import httpx
import uvicorn

from examples import web_service
from noetic import AgentHarness
from noetic.models import Delta


def test_the_example_streams_and_cancels_when_the_client_leaves(monkeypatch):
    cancelled = threading.Event()

    class Endless:
        name = "endless"

        async def complete(self, request, call):
            try:
                await call.on_delta(Delta("text", "line one\nline two"))
                await anyio.sleep_forever()
            finally:
                cancelled.set()

    monkeypatch.setattr(web_service, "harness", AgentHarness(model=Endless()))
    server = uvicorn.Server(uvicorn.Config(web_service.app, log_level="error", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/chat"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with httpx.stream("POST", url, json={"message": "Hi"}, timeout=30) as response:
                assert next(response.iter_lines()) == 'data: {"text": "line one\\nline two"}'
            assert cancelled.wait(30)
        finally:
            server.should_exit = server.force_exit = True
            thread.join()
