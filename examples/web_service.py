"""A FastAPI service that streams a run, and cancels it when the client leaves.

Serve it with `uvicorn web_service:app`. Run as a script, it makes one request of itself.
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import httpx
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.types import Send

from noetic import AgentHarness, Budget, NoeticError, call_model, events
from noetic.testing import ScriptedModel

answer = call_model(instructions="Answer briefly.")
harness = AgentHarness(
    model=ScriptedModel(lambda request: "Hello from a scripted model."),
    budget=Budget(tokens=20_000, time=120),
)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with harness:  # Keeps connections to the model between requests.
        yield


app = FastAPI(lifespan=lifespan)


class Chat(BaseModel):
    message: str


class RunResponse(StreamingResponse):
    """Server-sent events. Starlette cancels `stream_response` when the client leaves.

    The run is opened here and not in a generator, which could be dropped while it is suspended.
    """

    def __init__(self, message: str) -> None:
        super().__init__((), media_type="text/event-stream")
        self.message = message

    async def stream_response(self, send: Send) -> None:
        async def tell(**data: object) -> None:
            body = f"data: {json.dumps(data)}\n\n".encode()
            await send({"type": "http.response.body", "body": body, "more_body": True})

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        try:
            async with harness.stream(answer, self.message) as run:
                async for event in run:
                    if isinstance(event, events.TextDelta):
                        await tell(text=event.text)
                    elif isinstance(event, events.DeltasDiscarded):
                        await tell(discard=True)
                await tell(output=await run.result())
        except NoeticError as error:
            await tell(error=type(error).__name__)
        await send({"type": "http.response.body", "body": b""})


@app.post("/chat")
async def chat(body: Chat) -> RunResponse:
    return RunResponse(body.message)


async def main() -> None:
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as web:
        print((await web.post("/chat", json={"message": "Hi"})).text)


if __name__ == "__main__":
    anyio.run(main)
