"""OpenAI's Responses protocol."""

from __future__ import annotations

from collections.abc import Iterator

from noetic._models import schemas
from noetic._models.hosted_chat import (
    HostedChatModel,
    Joiner,
    arguments_text,
    function_of,
    logprobs_of,
    others,
    present,
    replayable_arguments,
    text,
    usage_of,
    with_schema,
)
from noetic._values.calls import Delta
from noetic._values.chat import ChatReply, ChatRequest, StopReason
from noetic._values.codec import JsonObject
from noetic._values.items import Item, Message, Reasoning, ToolCall, ToolResult


class _EventJoiner(Joiner):
    def __init__(self) -> None:
        self._done: list[JsonObject] = []
        self._response: JsonObject | None = None

    def add(self, event: JsonObject) -> Iterator[Delta]:
        match event.get("type"):
            case "response.output_text.delta":
                yield Delta("text", event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                yield Delta("reasoning", event["delta"])
            case "response.output_item.done":
                self._done.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._response, self.has_ended = event["response"], True

    def whole(self) -> JsonObject | None:
        if self._response is None:
            return None
        return self._response | {"output": self._response.get("output") or self._done}


class OpenAIResponses(HostedChatModel):
    """A model behind OpenAI's Responses. It takes the arguments of `OpenAIChat`.

    The provider stores nothing: reasoning comes back encrypted and is sent again with the rest.
    """

    _default_provider = "openai"
    _path = "/responses"
    _wire = "responses"
    _joiner = _EventJoiner
    _unsupported = ("stop_sequences", "seed")

    def _write(self, request: ChatRequest, stream: bool) -> JsonObject:
        params, choice, output = request.params, request.tool_choice, request.output
        is_strict = self._provider.output_mode == "strict"
        instructions = with_schema(request) if output and not is_strict else request.instructions
        body = present(
            model=self._model,
            instructions=instructions or None,
            input=[entry for item in request.items if (entry := self._entry(item))],
            store=False,
            include=["reasoning.encrypted_content"],
            temperature=params.temperature,
            top_p=params.top_p,
            max_output_tokens=params.max_tokens,
            reasoning=present(effort=params.reasoning_effort) or None,
            service_tier=params.service_tier,
            top_logprobs=request.top_logprobs,
            stream=stream or None,
        )
        if request.top_logprobs is not None:
            body["include"].append("message.output_text.logprobs")
        if request.tools:
            body["tools"] = [
                {"type": "function", **function_of(tool), "strict": False} for tool in request.tools
            ]
            if choice.mode != "auto":
                named = {"type": "function", "name": choice.name}
                body["tool_choice"] = named if choice.name else choice.mode
        if output and is_strict:
            body["text"] = {"format": {"type": "json_schema", **schemas.openai_format(output)}}
        return body

    def _entry(self, item: Item) -> JsonObject | None:
        match item:
            case ToolResult():
                return {
                    "type": "function_call_output",
                    "call_id": item.call_id,
                    "output": item.text,
                }
            case ToolCall():
                call = {"call_id": item.id, "name": item.name}
                arguments = replayable_arguments(item)
                return self._kept(item) | {"type": "function_call", **call, "arguments": arguments}
            case Reasoning():
                return self._kept(item)
            case Message(role="assistant") if kept := self._kept(item):
                part = {"type": "output_text", "text": item.text, "annotations": []}
                return kept | {"content": [part]}
            case Message(images=()):
                return {"type": "message", "role": item.role, "content": item.text}
            case Message():
                parts = [{"type": "input_text", "text": item.text}] if item.text else []
                parts += [
                    {"type": "input_image", "image_url": image.url, "detail": "auto"}
                    for image in item.images
                ]
                return {"role": item.role, "content": parts}
        return None

    def _read(self, body: JsonObject, request: ChatRequest) -> ChatReply:
        output = body.get("output") or ()
        items = [self._item(entry) for entry in output]
        used = body.get("usage") or {}
        cached = (used.get("input_tokens_details") or {}).get("cached_tokens")
        tokens = used.get("input_tokens"), used.get("output_tokens")
        usage = usage_of(request, items, *tokens, cached, used.get("cost"))
        status = body["status"]
        if status not in ("completed", "incomplete"):
            error = self._endpoint.failure(body.get("error") or f"the response is {status}")
            error.usage = usage if used else None
            raise error
        parts = [part for e in output if e["type"] == "message" for part in e["content"]]
        reason = (body.get("incomplete_details") or {}).get("reason")
        stop: StopReason = "stop"
        if reason == "content_filter" or any(part["type"] == "refusal" for part in parts):
            stop = "refusal"
        elif status == "incomplete":
            stop = "length"
        elif any(isinstance(item, ToolCall) for item in items):
            stop = "tool_calls"
        return ChatReply(
            items=tuple(items),
            usage=usage,
            model=self._served(body),
            stop_reason=stop,
            service_tier=text(body.get("service_tier")) or None,
            logprobs=logprobs_of([token for part in parts for token in part.get("logprobs") or ()]),
        )

    def _item(self, entry: JsonObject) -> Item:
        if entry["type"] == "message":
            said = "".join(text(p.get("text") or p.get("refusal")) for p in entry["content"])
            return Message("assistant", said, provider_data=self._keep(others(entry, "content")))
        if entry["type"] == "function_call":
            return ToolCall(
                text(entry["name"]),
                arguments_text(entry.get("arguments")),
                id=text(entry.get("call_id")),
                provider_data=self._keep(others(entry, "call_id", "name", "arguments")),
            )
        # An item of a kind that we do not know travels like hidden reasoning.
        is_reasoning = entry["type"] == "reasoning"
        parts = (entry.get("summary") or entry.get("content") or ()) if is_reasoning else ()
        thinking = "\n\n".join(text(part.get("text")) for part in parts)
        return Reasoning(thinking, provider_data=self._keep(others(entry)))
