"""What a worker lends to the workflows and activities that it runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from noetic._harness.launch import Settings
from noetic._harness.root import RootContext
from noetic._runtime.changes import Changes
from noetic._steps.base import AnyStep
from noetic._temporal.messages import branch_of
from noetic._temporal.shapes import Shapes
from noetic._values.errors import ConfigError
from noetic._values.events import Event


class Host:
    def __init__(
        self, steps: Iterable[AnyStep], settings: Settings, context: object, extra: Iterable[object]
    ) -> None:
        self.steps: dict[str, AnyStep] = {}
        for step in steps:
            if self.steps.setdefault(step.id, step) is not step:
                raise ConfigError(
                    f"Two of the worker's steps have the id {step.id!r}.",
                    code="DUPLICATE_STEP_ID",
                    hint="Runs find their step by id, so give each its own.",
                )
        self.context = context
        roots = {f"step {name}": self.steps[name] for name in sorted(self.steps)}
        models = settings.models
        others = {
            "models": (models.default_chat, models.default_decider),
            "harness": settings,
            "extra": list(extra),
            "context": context,
        }
        self.shapes = Shapes({**roots, **others})
        # Taken now, before any run has changed what the roots hold.
        self.catalogue = self.shapes.catalogue
        self.settings = replace(settings, listeners=(), async_listeners=())
        # Set while the worker runs, if the harness has listeners. Any thread may call it.
        self.tell: Callable[[Event], None] | None = None

    def root(
        self, surroundings: Changes, thread_id: str | None, resource_id: str | None
    ) -> RootContext:
        root = RootContext(self.context, self.settings.params, (), thread_id, resource_id)
        root.branch = branch_of(surroundings)
        return root

    def step(self, name: str) -> AnyStep:
        if name not in self.steps:
            raise ConfigError(
                f"The worker has no step {name!r}. Its steps are {list(self.steps)}.",
                code="NOT_FINDABLE",
                hint="List the step in TemporalWorker.",
            )
        return self.steps[name]
