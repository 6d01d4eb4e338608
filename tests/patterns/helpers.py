import json

from noetic import AgentHarness, Message, run_code, tool
from noetic.testing import ScriptedModel


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
async def broken() -> str:
    """Always fail."""
    raise OSError("the disk is full")


def constant(value, id="constant"):
    return run_code(lambda _: value, id=id, pure=True)


def plan(*steps):
    """Each step is its id, then those it depends on."""
    written = [s.split() for s in steps]
    return json.dumps(
        {"steps": [{"id": i, "description": f"do {i}", "depends_on": on} for i, *on in written]}
    )


def verdict(ok, feedback=""):
    return json.dumps({"ok": ok, "feedback": feedback})


def last_text(request):
    return request.items[-1].text


def texts(request):
    return [item.text for item in request.items if isinstance(item, Message)]


def scripted(script, **options):
    model = ScriptedModel(script)
    return AgentHarness(model=model, **options), model
