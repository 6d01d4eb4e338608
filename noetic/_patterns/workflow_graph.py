"""`workflow_graph`: steps that each start as soon as their own inputs are ready."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, Optional, TypeAlias, overload

from typing_extensions import TypedDict, TypeVar

from noetic import Context, Step, Steps, run_code
from noetic._patterns.common import Ctx, I, O, argument_of, first_known
from noetic._patterns.dependencies import graph_problem, run_graph
from noetic.errors import ConfigError, RunError
from noetic.lowlevel import as_step, check_count, check_one_of

A = TypeVar("A", default=Any)
G = TypeVar("G", default=object)  # The input of the graph, where A is that of the step.
Ctx_contra = TypeVar("Ctx_contra", contravariant=True, default=Any)
I_contra = TypeVar("I_contra", contravariant=True, default=Any)
I_co = TypeVar("I_co", covariant=True, default=Any)
O_co = TypeVar("O_co", covariant=True, default=Any)
OnError: TypeAlias = Literal["fail", "continue"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Node(Generic[Ctx_contra, I_contra, O_co]):
    """One step of a `workflow_graph`. Build it with `node`."""

    id: str
    after: tuple[str, ...]
    step: Step[Ctx_contra, Any, O_co]
    input: Callable[[Results[I_contra]], object] | None
    when: Callable[[Results[I_contra]], bool] | None
    on_error: OnError


@dataclass(frozen=True)
class Results(Generic[I_co]):
    """What a node can see. `results[node]` is an output with its type; an id works too.

    Attributes:
        input: The graph's input.
        outputs: By id. That of a node that was skipped, or that failed and continued, is `None`.
        errors: The message of each of those nodes that failed.
    """

    input: I_co
    outputs: Mapping[str, object]
    errors: Mapping[str, str]

    @overload
    def __getitem__(self, node: Node[Any, Any, O], /) -> O: ...
    @overload
    def __getitem__(self, node: str, /) -> Any: ...
    def __getitem__(self, node: Node[Any] | str, /) -> object:
        name = _id_of(node)
        if name not in self.outputs:
            raise ConfigError(
                f"The result of {name!r} was read, where only {list(self.outputs)} are ready.",
                code="UNDECLARED_DEPENDENCY",
                hint="Add it to the node's `after`.",
            )
        return self.outputs[name]


After: TypeAlias = Sequence[Node[Any] | str]


@overload
def node(
    id: str, step: Steps[Ctx, G, O], *, after: After = (), on_error: Literal["fail"] = "fail"
) -> Node[Ctx, G, O]: ...
@overload
def node(
    id: str,
    step: Steps[Ctx, A, O],
    *,
    input: Callable[[Results[G]], A],
    after: After = (),
    on_error: Literal["fail"] = "fail",
) -> Node[Ctx, G, O]: ...
@overload
def node(
    id: str,
    step: Steps[Ctx, G, O],
    *,
    after: After = (),
    when: Callable[[Results[G]], bool] | None = None,
    on_error: OnError = "fail",
) -> Node[Ctx, G, O | None]: ...
@overload
def node(
    id: str,
    step: Steps[Ctx, A, O],
    *,
    input: Callable[[Results[G]], A],
    after: After = (),
    when: Callable[[Results[G]], bool] | None = None,
    on_error: OnError = "fail",
) -> Node[Ctx, G, O | None]: ...
def node(
    id: str,
    step: Steps[Ctx, Any, Any],
    *,
    input: Callable[[Results[Any]], object] | None = None,
    after: After = (),
    when: Callable[[Results[Any]], bool] | None = None,
    on_error: OnError = "fail",
) -> Node[Ctx, Any, Any]:
    """Describe a node of a `workflow_graph`.

    Args:
        id: Its name in the graph.
        step: What it runs.
        input: A pure function that makes the step's input. By default it gets the graph's.
        after: The nodes, or ids, that it waits for and may read.
        when: A pure test. If it is false the node gives `None`, and its dependants still run.
        on_error: Whether the step's failure fails the graph, or gives `None` and continues.
    """
    check_one_of(id, "The id of a node", str)
    joined = as_step(step, f"the step of node {id!r}")
    check_one_of(input, f"input of node {id!r}", None, Callable)
    check_one_of(when, f"when of node {id!r}", None, Callable)
    check_one_of(on_error, f"on_error of node {id!r}", "fail", "continue")
    check_one_of(after, f"after of node {id!r}", Sequence, hint="Give a list of nodes or ids.")
    needs = (after,) if isinstance(after, str) else tuple(map(_id_of, after))
    for need in needs:
        check_one_of(need, f"An item in after of node {id!r}", Node, str)
    return Node(id=id, after=needs, step=joined, input=input, when=when, on_error=on_error)


@overload
def workflow_graph(
    nodes: Sequence[Node[Ctx, I, object]], *, id: str = ..., concurrency: int | None = None
) -> Step[Ctx, I, dict[str, object]]: ...
@overload
def workflow_graph(
    nodes: Sequence[Node[Ctx, I, object]],
    *,
    output: Node[Any, Any, O] | Callable[[Results[I]], O],
    id: str = ...,
    concurrency: int | None = None,
) -> Step[Ctx, I, O]: ...
def workflow_graph(
    nodes: Sequence[Node[Ctx, I, object]],
    *,
    output: Node[Any] | Callable[[Results[I]], object] | None = None,
    id: str = "workflow_graph",
    concurrency: int | None = None,
) -> Step[Ctx, I, Any]:
    """Run each node as soon as the nodes that it comes `after` are done.

    Args:
        nodes: Made by `node`, in any order. A cycle, a duplicate or an unknown id is refused.
        output: The node whose output to give, or a pure function of all the `Results`. By
            default it gives every output, by id.
        id: The step's name.
        concurrency: The most nodes at once. By default, all that are ready.
    """
    _check(id, nodes, output, concurrency)
    by_id = {each.id: each for each in nodes}
    steps = {each.id: each.step for each in nodes}

    async def run_nodes(value: I, ctx: Context[Ctx]) -> object:
        outputs: dict[str, object] = {}
        errors: dict[str, str] = {}

        def results_of(names: Sequence[str]) -> Results[I]:
            failed = {name: errors[name] for name in names if name in errors}
            return Results(value, {name: outputs[name] for name in names}, failed)

        async def work(name: str, ctx: Context[Ctx]) -> bool:
            each, outputs[name] = by_id[name], None
            seen = results_of(each.after)
            if each.when is None or await _call(each.when, "when", seen, ctx):
                given = value if each.input is None else await _call(each.input, "input", seen, ctx)
                try:
                    outputs[name] = await ctx.run(steps[name], given)
                except RunError as error:
                    if each.on_error == "fail":
                        raise
                    errors[name] = error.message
            return True

        await run_graph(ctx, {each.id: each.after for each in by_id.values()}, work, concurrency)
        results = results_of(list(by_id))
        if callable(output):
            return await _call(output, "output", results, ctx)
        return results.outputs if output is None else results[output]

    return run_code(
        run_nodes,
        id=id,
        pure=True,
        input_type=_input_type(nodes),
        output_type=_output_type(nodes, output),
    )


async def _call(
    function: Callable[[Results[I]], O], role: str, results: Results[I], ctx: Context[Any]
) -> O:
    """Call it as a step, so that it may be async and a failure has a path."""
    return await ctx.run(run_code(function, id=role, pure=True), results)


def _id_of(given: Node[Any] | str) -> str:
    return given.id if isinstance(given, Node) else given


def _check(id: str, nodes: Sequence[Node[Any]], output: object, concurrency: int | None) -> None:
    check_one_of(nodes, f"nodes of {id}", Sequence)
    if concurrency is not None:
        check_count(concurrency, f"concurrency of {id}")
    if strays := [each for each in nodes if not isinstance(each, Node)]:
        problem: str | None = f"It holds {strays[0]!r}. Wrap that with node(id, step)."
    elif output is not None and not callable(output) and output not in nodes:
        problem = f"Its output, {getattr(output, 'id', output)!r}, is not one of its node objects."
    else:
        problem = graph_problem((each.id, each.after) for each in nodes)
    if problem:
        raise ConfigError(
            f"The graph {id} is invalid. {problem}",
            code="INVALID_GRAPH",
            hint="Give nodes with ids of their own, each after others of this graph.",
        )


def _input_type(nodes: Sequence[Node[Any]]) -> object:
    direct = [each.step.input_type for each in nodes if each.input is None]
    readers = [run_code(f, pure=True) for each in nodes for f in (each.input, each.when) if f]
    return first_known([*direct, *(argument_of(reader.input_type) for reader in readers)])


def _output_type(nodes: Sequence[Node[Any]], output: Node[Any] | Callable[..., Any] | None) -> Any:
    if callable(output):
        return run_code(output, pure=True).output_type
    types: dict[str, Any] = {each.id: each.step.output_type for each in nodes}
    for each in nodes:
        if each.when is not None or each.on_error == "continue":
            types[each.id] = Optional[types[each.id]]  # noqa: UP045
    record: Any = TypedDict
    return record("Outputs", types) if output is None else types[output.id]
