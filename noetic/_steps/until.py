"""The built-in tests for ending a loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from noetic._steps.base import AnyStep, MaybeAwaitable, O, Step, Untyped
from noetic._steps.code import run_code
from noetic._steps.context import Context
from noetic._steps.embed import cosine, embed
from noetic._steps.stopping import (
    GO_ON,
    Snapshot,
    Until,
    UntilLike,
    Verdict,
    as_until,
    as_verdict,
    combine,
    text_of,
)
from noetic._values import bounds
from noetic._values.bounds import Duration
from noetic._values.chat import EmbeddingModel
from noetic._values.errors import ConfigError
from noetic._values.usage import Budget

Answer: TypeAlias = MaybeAwaitable[bool | Verdict]


def max_steps(count: int) -> Until[object]:
    """Stop after this many successful iterations."""
    bounds.count(count, "max_steps")
    return _when(f"max_steps({count})", lambda snapshot: snapshot.step_count >= count)


def max_cost(usd: float) -> Until[object]:
    """Stop once the run has cost this much. It is checked between iterations; a `Budget` is not."""
    bounds.one_of(usd, "max_cost", float, int)
    Budget(cost=usd)

    def reached(snapshot: Snapshot[object]) -> bool:
        usage = snapshot.usage
        if usage.cost is None and usage.total_tokens:
            raise ConfigError(
                "until.max_cost cannot count a model with no known price.",
                code="UNKNOWN_PRICE",
                hint='Give the model a price, or run: pip install "noetic[prices]"',
            )
        return (usage.cost or 0) >= usd

    return _when(f"max_cost({usd})", reached, repeatable=False)


def max_duration(duration: Duration) -> Until[object]:
    """Stop once the loop has lasted this long. It is checked between iterations."""
    limit = bounds.seconds(duration, "max_duration")
    return _when(f"max_duration({limit:g})", lambda s: s.elapsed >= limit, repeatable=False)


def no_tool_calls() -> Until[object]:
    """Stop when the latest model step called no tool in any of its rounds."""
    return _when("no_tool_calls()", lambda snapshot: not snapshot.last_step.tool_calls)


def output_contains(text: str) -> Until[object]:
    """Stop when the output's text contains this. Case matters."""
    bounds.one_of(text, "The text of output_contains", str)
    return _when(f"output_contains({text!r})", lambda snapshot: text in snapshot.text)


def output_equals(text: str) -> Until[object]:
    """Stop when the output's text is exactly this."""
    bounds.one_of(text, "The text of output_equals", str)
    return _when(f"output_equals({text!r})", lambda snapshot: snapshot.text == text)


def never() -> Until[object]:
    """Never stop. Only an error, `max_iterations` or a cancellation ends the loop."""
    return _when("never()", lambda snapshot: False)


def custom(test: Callable[[Snapshot[O]], Answer] | Untyped[Answer]) -> Until[O]:
    """Stop when a function of the snapshot says so. Wrapped like this, it combines."""
    return as_until(test)


def verified(
    verify: Callable[[O], Answer] | Untyped[Answer] | Step[Any, O, bool | Verdict],
) -> Until[O]:
    """Stop when `verify(output)` passes. It runs as a step, so it may have effects.

    Return `Verdict(False, feedback=...)` to tell `prepare_next` what was wrong.
    """
    bounds.one_of(verify, "The test of verified", Step, Callable)
    step: AnyStep = (
        verify if isinstance(verify, Step) else run_code(verify, output_type=bool | Verdict)
    )

    async def check(snapshot: Snapshot[Any], ctx: Context[Any]) -> Verdict:
        return as_verdict(await ctx.run(step, snapshot.output))

    return Until(f"verified({step.id})", check, steps=(step,))


def converged(
    threshold: float = 1.0, *, model: str | EmbeddingModel | None = None
) -> Until[object]:
    """Stop when the output's text repeats, or its embedding by `model` is `threshold` alike."""
    bounds.probability(threshold, "The threshold of converged")
    steps = () if model is None else (embed(model),)
    if (threshold < 1) != (model is not None):
        raise ConfigError(
            "converged takes a threshold below 1 and an embedding model together, or neither.",
            code="CONFLICTING_OPTIONS",
            hint='Write converged(), or converged(0.95, model="local").',
        )

    async def check(snapshot: Snapshot[Any], ctx: Context[Any]) -> Verdict:
        if len(snapshot.history) < 2:
            return GO_ON
        texts = [text_of(output) for output in snapshot.history[-2:]]
        same = texts[0] == texts[1]
        if not same and steps:
            same = cosine(*await ctx.run(steps[0], texts)) >= threshold
        return Verdict(True, reason="converged") if same else GO_ON

    return Until("converged()", check, steps=steps)


def any_of(*tests: UntilLike[O]) -> Until[O]:
    """Stop at the first test that says so, as `|` does."""
    return combine(tests, decisive=True)


def all_of(*tests: UntilLike[O]) -> Until[O]:
    """Stop when every test says so, as `&` does."""
    return combine(tests, decisive=False)


def _when(
    name: str, test: Callable[[Snapshot[object]], bool], *, repeatable: bool = True
) -> Until[object]:
    stop = Verdict(True, reason=name)
    return Until(name, lambda s, ctx: stop if test(s) else GO_ON, repeatable=repeatable)
