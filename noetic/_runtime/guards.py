"""Layers' rulings on tool calls and replies. A guard that fails denies."""

from noetic._runtime.frame import Frame
from noetic._runtime.hooks import call_hook, having
from noetic._steps.layer import Denial, Ruling
from noetic._values.errors import Denied, NoeticError
from noetic._values.pauses import Guidance


async def guidance_on(subject: str, hook: str, frame: Frame, *arguments: object) -> str | None:
    """Give the guards' guidance, or `None` if all allow. The first denial raises `Denied`."""
    guidance: list[str] = []
    for layer in having(hook, frame):
        try:
            ruling: Ruling = await call_hook(layer, hook, frame, *arguments, check=_ruling)
        except NoeticError as error:
            raise Denied(f"{subject} was denied, because the guard {layer.id} failed.") from error
        if isinstance(ruling, Guidance):
            guidance.append(ruling.text)
        elif ruling is not True:
            reason = ruling.reason if isinstance(ruling, Denial) else ""
            raise Denied(f"{subject} was denied by {layer.id}. {reason}".strip())
    return "\n".join(guidance) if guidance else None


def _ruling(given: object) -> Ruling:
    if not isinstance(given, Ruling):
        raise TypeError(f"a guard must give True, False, a Guidance or a Denial, not {given!r:.80}")
    return given
