"""LLM pipelines and agents out of typed steps."""

from noetic import accept, errors, events, until
from noetic._harness.channel_handles import ChannelHandle
from noetic._harness.handles import RunHandle, RunStream
from noetic._harness.harness import AgentHarness
from noetic._harness.terminal import ask_in_terminal
from noetic._steps.ask import Revision, ask, review
from noetic._steps.base import ItemHooks, Step, Steps
from noetic._steps.code import run_code
from noetic._steps.conditional import conditional, otherwise, when
from noetic._steps.context import Context
from noetic._steps.decide import decide
from noetic._steps.drawing import draw
from noetic._steps.embed import embed
from noetic._steps.invoke import invoke_tool
from noetic._steps.loop import loop, schedule
from noetic._steps.model import call_model
from noetic._steps.nesting import spawn, with_context
from noetic._steps.parallel import Fulfilled, Rejected, for_each, in_parallel
from noetic._steps.routing import route_switch
from noetic._steps.stopping import Snapshot, Verdict
from noetic._steps.tools import Tool, tool
from noetic._values.answers import BooleanAnswer, ChoiceAnswer, Refusal, ScoreAnswer
from noetic._values.channels import Channel, channel
from noetic._values.chat import ChatModel, ModelParams, ToolChoice
from noetic._values.custom_items import custom_item
from noetic._values.deciding import DecisionModel
from noetic._values.errors import NoeticError, RunPaused
from noetic._values.items import CustomItem, Image, Item, Message, Reasoning, ToolCall, ToolResult
from noetic._values.pauses import Guidance, PauseRequest
from noetic._values.question_sets import Answered, Questions
from noetic._values.questions import Question, boolean, choice, score
from noetic._values.retry import RetryPolicy
from noetic._values.state import State
from noetic._values.usage import Budget, Usage

__all__ = [
    "AgentHarness",
    "Answered",
    "BooleanAnswer",
    "Budget",
    "Channel",
    "ChannelHandle",
    "ChatModel",
    "ChoiceAnswer",
    "Context",
    "CustomItem",
    "DecisionModel",
    "Fulfilled",
    "Guidance",
    "Image",
    "Item",
    "ItemHooks",
    "Message",
    "ModelParams",
    "NoeticError",
    "PauseRequest",
    "Question",
    "Questions",
    "Reasoning",
    "Refusal",
    "Rejected",
    "RetryPolicy",
    "Revision",
    "RunHandle",
    "RunPaused",
    "RunStream",
    "ScoreAnswer",
    "Snapshot",
    "State",
    "Step",
    "Steps",
    "Tool",
    "ToolCall",
    "ToolChoice",
    "ToolResult",
    "Usage",
    "Verdict",
    "accept",
    "ask",
    "ask_in_terminal",
    "boolean",
    "call_model",
    "channel",
    "choice",
    "conditional",
    "custom_item",
    "decide",
    "draw",
    "embed",
    "errors",
    "events",
    "for_each",
    "in_parallel",
    "invoke_tool",
    "loop",
    "otherwise",
    "review",
    "route_switch",
    "run_code",
    "schedule",
    "score",
    "spawn",
    "tool",
    "until",
    "when",
    "with_context",
]
