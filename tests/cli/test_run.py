import csv
import io
import json
import os
import signal
import subprocess
import sys

import pytest


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_one_input_is_read_as_the_step_s_type(noetic):
    assert noetic("run", "flows:invert", "4").out == "0.25\n"
    assert noetic("run", "flows.py:echo", "4", "--json").out == '"4"\n'
    assert noetic("run", "flows:greet", "you", "--context", "flows:greeting").out == "hello you\n"
    order = noetic("run", "flows:same_order", '{"order_id": 1, "tags": []}')
    assert json.loads(order.out) == {"order_id": 1, "tags": [], "note": "none"}


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["flows:invert", "0"], 1, "/invert#0: ZeroDivisionError"),
        (["flows:invert", "many"], 2, "not a valid int"),
        (["flows:invert"], 2, "--file"),
        (["flows:absent", "1"], 2, "'invert'"),
        (["flows:greeting", "1"], 2, "not a step"),
        (["absent:step", "1"], 2, "Importing absent failed"),
        (["absent.py:step", "1"], 2, "absent.py is missing"),
        (["flows:echo", "--file", "absent.csv"], 2, "missing"),
        (["flows:echo", "--file", "flows.py", "--output", "./flows.py"], 2, "destroy"),
        (["flows:desk", "card", "--journal", "j.db"], 3, "waits for"),
    ],
)
def test_failures_have_a_message_and_an_exit_code(noetic, arguments, code, words):
    done = noetic("run", *arguments)
    assert (done.code, done.out) == (code, "")
    assert words in done.err


@pytest.mark.parametrize("failing", [0, -1])
def test_results_keep_the_file_s_order_past_a_failing_row(noetic, folder, failing):
    (folder / "in.txt").write_text(f"1\n2\n{failing}\n4\n")
    done = noetic("run", "flows:invert", "--file", "in.txt")
    assert [row["output"] for row in rows(done.out)] == ["1.0", "0.5", "", "0.25"]
    assert (done.code, done.err.split(":")[1]) == (1, " line 3")


def test_fields_and_questions_become_columns(noetic, folder):
    (folder / "in.csv").write_text('Order ID;tags;note\n7;"[""a""]";\n')
    (row,) = rows(noetic("run", "flows:same_order", "--file", "in.csv").out)
    assert (row["order_id"], row["tags"], row["note"]) == ("7", '["a"]', "none")
    (folder / "in.txt").write_text("my card!")
    (row,) = rows(noetic("run", "flows:triage", "--file", "in.txt").out)
    assert (row["topic"], row["topic_confidence"], row["urgent"]) == ("card_payment", "0.9", "true")


def test_a_field_cannot_take_the_name_of_another_column(noetic, folder):
    (folder / "in.txt").write_text("hello")
    (row,) = rows(noetic("run", "flows:open_ticket", "--file", "in.txt").out)
    assert (row["status"], row["output_status"]) == ("ok", "open")


def test_a_model_that_cannot_be_had_is_one_error_and_not_one_a_row(noetic, folder):
    (folder / "in.txt").write_text("hello\n" * 100)
    done = noetic("run", "flows:no_model", "--file", "in.txt", "--json")
    assert (done.code, done.out, len(done.err.splitlines())) == (2, "", 1)


def test_a_file_is_imported_as_part_of_its_package_and_never_mistaken(noetic, folder):
    package = folder / "src/helpdesk"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (folder / "flows.py").rename(package / "flows.py")
    (package / "email.py").write_text("from .flows import echo")
    assert noetic("run", "src/helpdesk/email.py:echo", "hi").out == "hi\n"
    (folder / "json.py").touch()
    assert "hidden by another module" in noetic("run", "json.py:echo", "hi").err


def test_text_cannot_become_a_formula_or_an_escape_code(noetic, folder):
    texts = ["=1+1", "+x", "-x", "@x", "a;=b", "\x1b[2J\x9b[bold]"]
    (folder / "in.jsonl").write_text("\n".join(map(json.dumps, texts)))
    noetic("run", "flows:echo", "--file", "in.jsonl", "--output", "out.csv")
    written = (folder / "out.csv").read_text("utf-8")
    assert [row["output"] for row in rows(written)] == [*(f"'{t}" for t in texts[:4]), *texts[4:]]
    assert '"a;=b"' in written
    for arguments in (["--file", "in.jsonl"], ["--file", "in.jsonl", "--json"], [texts[-1]]):
        shown = noetic("run", "flows:echo", *arguments).out
        assert "[bold]" in shown
        assert not {"\x1b", "\x9b"} & set(shown)


@pytest.mark.parametrize(("name", "code"), [("SIGKILL", -signal.SIGKILL), ("SIGINT", 130)])
def test_the_same_command_carries_on_after_a_kill(folder, name, code):
    inputs = [*map(str, range(10)), "3"]
    (folder / "in.txt").write_text("\n".join(inputs))
    command = [sys.executable, "-m", "noetic", "run", "flows:logged", "--file", "in.txt"]
    command += ["--journal", "runs.db", "--output", "out.csv", "--concurrency", "1"]
    killed = subprocess.run(
        command,
        env={**os.environ, "DIE_BY": name},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert killed.returncode == code
    (folder / "in.txt").write_text("\n".join(["new", *inputs]))
    subprocess.run(command, check=True)
    assert (folder / "log").read_text().split() == [*inputs[:7], "new", *inputs[7:]]
    assert [row["output"] for row in rows((folder / "out.csv").read_text())] == ["new", *inputs]


@pytest.mark.parametrize("given", [["you"], ["--file", "in.txt"]])
def test_another_context_does_not_get_the_journal_s_results(noetic, folder, given):
    (folder / "in.txt").write_text("you")
    command = ["run", "flows:greet", *given, "--journal", "runs.db", "--context"]
    assert "hello you" in noetic(*command, "flows:greeting").out
    assert "goodbye you" in noetic(*command, "flows:farewell").out


def test_draw_shows_the_types(noetic):
    assert noetic("draw", "flows:route").out.splitlines() == [
        "route_switch  str → str",
        "├── decide: Triage (decide)  object → Triage",
        "├── bug: echo (run_code)  str → str",
        "├── uncertain: reply (call_model)  object → str",
        "└── default: reply (call_model)  object → str",
    ]
    chart = noetic("draw", "flows:desk", "--mermaid").out
    assert '  n1 -->|"str"| n6\n' in chart
    assert json.loads(noetic("draw", "flows:invert", "--json").out)["output"] == "float"


def test_a_paused_run_is_listed_shown_answered_and_resumed(noetic, monkeypatch):
    monkeypatch.setenv("NOETIC_JOURNAL", "runs.db")
    assert noetic("runs", "list").code == 2
    assert noetic("run", "flows:desk", "my card", "--journal", "runs.db", "--run-id", "r").code == 3
    assert "paused" in noetic("runs", "list").out
    assert [run["id"] for run in json.loads(noetic("runs", "list", "--json").out)] == ["r"]
    shown = noetic("runs", "show", "r").out
    for words in ("█████████░  90% card_payment", "$0.2500", " tokens", "\\x1b[31mmany [red]?"):
        assert words in shown
    question, approval = json.loads(noetic("runs", "show", "r", "--json").out)["requests"]
    assert noetic("runs", "answer", "r", question["id"], "lots").code == 1
    assert "1 request" in noetic("runs", "answer", "r", question["id"], "3").out
    assert noetic("runs", "resume", "flows:desk", "r").code == 3
    assert noetic("runs", "answer", "r", approval["id"], "Yes", "--json").code == 0
    assert noetic("runs", "resume", "flows:desk", "r", "--json").out == '[3, "paid"]\n'
    assert noetic("runs", "show", "other").code == 1
