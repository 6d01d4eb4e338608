"""The plugin in a project: across modules and runs, and on code that makes no sense."""

import ast
import itertools
import shutil
import subprocess
import sys
from contextlib import suppress

from tests.typing.checkers import ROOT, mypy, pyright

LIBRARY = """
from desk import *
from noetic import invoke_tool, route_switch, spawn

both = spawn([enqueue, sign])
pay = invoke_tool(refund)
switch = route_switch(triage, on="topic")
answered = harness.run_sync(triage, "hi").require_all()
"""
USER = """
from desk import *
from library import answered, both, pay, switch

harness.run_sync([both, rush, pay], "hi", office)
harness.run_sync(both, "hi", desk)
harness.run_sync([ticket, pay], "hi")
switch.cases({"bug": trim}, uncertain=trim)
guarded([count, trim])
answered.urgent.level
"""
ODD_ARGUMENTS = [
    "None", "1", "[]", "()", "{}", "[[]]", "[None, 1]", "[*1]", "[*[trim], *[]]", "*[trim]",
    "*(trim, trim)", "**{}", "{**{}, 1: [trim], **1}", "{trim}", "[x for x in [trim]]", "missing",
    "[missing, trim]", "lambda: 1", "lambda *a, **k: [trim, a]", "lambda x=1: []", "print", "int",
    "[(y := trim), y]", "[refund]", "[trim >> 1, 1 >> trim]", "[later, trim]", "[stop(), trim]",
    "(trim, *[count])", "[trim if trim else [count]]", "nested", "[when(1, 2)]", "Triage.topic",
    "lambda x: (yield)", "lambda x: spawn([x, lambda: [x]])", "first", "variadic",
]  # fmt: skip
CALLS = [
    "harness.run_sync({}, 1)", "harness.run_sync([trim], {})", "harness.run_sync([trim], 1, {})",
    "spawn({})", "in_parallel({})", "in_parallel([trim], merge={})", "conditional({})",
    "when({}, [trim])", "loop({}, until=until.never())", "loop([count], until={})", "tool({})",
    "invoke_tool({})", "invoke_tool(refund, args={})", "route_switch(triage, on={})",
    "route_switch({}, on='topic')", "route_switch(triage, on='topic').cases({})",
    "call_model(tools={})", "trim >> ({})", "guarded({})",
    "harness.run_sync(invoke_tool(refund), {})",
]  # fmt: skip
ODD_HEAD = """
from typing import Never, TypeAlias
from desk import *
from noetic import *
from noetic import Steps

Nested: TypeAlias = "Step | list[Nested]"
nested: Nested
variadic: tuple[Step, *tuple[Step, ...]]
def stop() -> Never: raise SystemExit
def own(steps: Nested, more: Steps) -> None: ...
"""


def odd_program():
    lines = [ODD_HEAD]
    for number, (call, argument) in enumerate(itertools.product(CALLS, ODD_ARGUMENTS)):
        function = f"def f{number}() -> None: {call.format(argument)}"
        with suppress(SyntaxError):
            ast.parse(function)
            lines.append(function)
    return "\n".join([*lines, "later = spawn([trim])", "own([[trim]], [count, trim])\n"])


def deep_program():
    """It would never finish if each overload inferred its arguments afresh."""
    builders = [
        "in_parallel([[{}]], mode='race')",
        "conditional(when(is_long, [{}]), otherwise(trim))",
    ]
    steps = "trim"
    for builder in builders * 10:
        steps = "run_code(lambda text: text.upper()), " + builder.format(steps)
    return f"from desk import *\nfrom noetic import *\nharness.run_sync([{steps}], 'a').real\n"


def test_it_agrees_with_its_cache_and_survives_nonsense(tmp_path):
    def check(name):
        return mypy(tmp_path, name, plugins="noetic.mypy, pydantic.mypy")

    shutil.copy(ROOT / "tests/typing/corpus/desk.py", tmp_path)
    (tmp_path / "library.py").write_text(LIBRARY)
    (tmp_path / "user.py").write_text(USER)
    cold = check("user.py")
    assert [(finding.file, finding.line) for finding in cold] == [
        ("user.py", line) for line in range(6, 11)
    ]

    (tmp_path / "user.py").write_text(USER + "# Only this module is checked again.\n")
    assert check("user.py") == cold

    (tmp_path / "library.py").write_text(LIBRARY.replace("[enqueue, sign]", "[enqueue]"))
    assert check("user.py") == cold[1:]

    (tmp_path / "deep.py").write_text(deep_program())
    assert [each.message for each in check("deep.py")] == [
        '"str" has no attribute "real"  [attr-defined]'
    ]

    program = odd_program()
    (tmp_path / "odd.py").write_text(program)
    last = max(check("odd.py"), key=lambda finding: finding.line)
    assert last.line == program.count("\n")
    assert 'Step "count" gives "int"' in last.message


def test_the_public_types_are_complete():
    report = pyright("--verifytypes", "noetic", "--ignoreexternal")["typeCompleteness"]
    problems = [
        f"{symbol['name']}: {found['message']}"
        for symbol in report["symbols"]
        for found in symbol["diagnostics"]
        if found["severity"] == "error"
    ]
    assert problems == []
    assert report["completenessScore"] == 1


def test_the_module_imports_without_mypy():
    program = "import sys; sys.modules['mypy'] = None; import noetic.mypy"
    subprocess.run([sys.executable, "-c", program], check=True)
