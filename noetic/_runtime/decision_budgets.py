"""How a decision, which may take several requests, keeps to a budget."""

from dataclasses import dataclass

from noetic._runtime.budgets import input_bound
from noetic._values.answers import Refusal
from noetic._values.calls import ModelCall
from noetic._values.deciding import DecisionModel, DecisionRequest
from noetic._values.usage import Usage

_OUTPUT_TOKENS_PER_OUTCOME = 16

# A decider gives this when it needs requests beyond its `most_usage`. The step then reserves
# again, and asks once more.
ASK_AGAIN = Refusal("The server gave no log-probabilities, and the budget allowed no other try.")
CUT_SHORT = Refusal("The reply was cut off by the token cap. Raise max_tokens in params.")


@dataclass(frozen=True, slots=True, kw_only=True)
class BudgetedCall(ModelCall):
    """A call that must stay within the decider's `most_usage`.

    `output_share` is the part of those output tokens that was granted; `None` is no limit.
    """

    output_share: float | None


def most_usage(model: DecisionModel, request: DecisionRequest) -> Usage:
    """Ask the model, if it has a `most_usage` method. Otherwise allow for one request."""
    own = getattr(model, "most_usage", None)
    return own(request) if own is not None else one_request(request)


def one_request(request: DecisionRequest) -> Usage:
    questions = request.questions.values()
    told = [(request.instructions, q.instructions, q.labels, q.descriptions) for q in questions]
    return Usage(
        calls=1,
        input_tokens=input_bound(f"{request.input}{request.context}{told}"),
        output_tokens=_OUTPUT_TOKENS_PER_OUTCOME * sum(len(q.outcomes) for q in questions),
    )
