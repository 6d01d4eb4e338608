"""Retries for a model that has none of its own."""

from noetic._models.hosted import check_option
from noetic._models.retrying import TRANSIENT_FAULTS, retrying
from noetic._models.wrappers.base import M_co, Reply, Request, Wrapper, ask
from noetic._values.calls import ModelCall
from noetic._values.retry import RetryPolicy


class Retry(Wrapper[M_co]):
    """Tries a model again after a `ModelError` that is `retryable`, with jitter.

    The error's `retry_after` replaces the policy's wait, unless it is over two minutes: then the
    error is raised. Exceptions from outside the library are retried if `policy.on` covers them.

    The built-in models do this themselves. Give one `retry=None` before wrapping it, or the
    attempts multiply.
    """

    def __init__(self, model: M_co, *, policy: RetryPolicy = TRANSIENT_FAULTS) -> None:
        super().__init__(model)
        check_option("policy", policy, RetryPolicy, is_needed=True)
        self._policy = policy

    async def _around(self, method: str, request: Request, call: ModelCall, /) -> Reply:
        return await retrying(lambda: ask(self._model, method, request, call), self._policy, call)
