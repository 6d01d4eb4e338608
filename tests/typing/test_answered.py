import copy

import pytest

from noetic import AgentHarness, Refusal, boolean, decide
from noetic.errors import ModelRefused
from noetic.testing import ScriptedDecider
from tests.typing.corpus.desk import Other, Size, Triage

REPLY = {"topic": "bug", "urgent": 0.9, "mood": "calm", "size": "large"}


def answers_to(questions, reply):
    return AgentHarness().run_sync(decide(questions, model=ScriptedDecider([reply])), "hi")


def test_all_answers_are_read_by_attribute_question_or_name():
    answered = answers_to(Triage, REPLY).require_all()
    assert answered.size.value is Size.LARGE
    assert answered[Triage.topic].value == "bug"
    assert answered["urgent"].value is True
    assert list(answered) == list(REPLY)
    assert copy.deepcopy(answered).mood.level == "calm"


def test_every_refusal_is_named():
    answers = answers_to(Triage, {**REPLY, "topic": Refusal("unclear"), "mood": Refusal("rude")})
    with pytest.raises(ModelRefused, match=r"Triage .* 'topic' \(unclear\), 'mood' \(rude\)"):
        answers.require_all()


def test_a_question_that_was_not_asked_is_an_error():
    answered = answers_to(Triage, REPLY).require_all()
    with pytest.raises(KeyError, match="Triage does not ask"):
        answered[Other.topic]
    with pytest.raises(AttributeError, match="topc"):
        _ = answered.topc


def test_it_works_for_a_mapping_of_questions():
    assert answers_to({"ok": boolean("Is it?")}, {"ok": 0.1}).require_all()["ok"].value is False
