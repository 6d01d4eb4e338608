import anyio
import pytest

from noetic import AgentHarness, ModelParams
from noetic.errors import ConfigError, ModelError
from noetic.patterns import Consensus, NoSolution, self_consistency
from tests.patterns.helpers import scripted


async def vote(*replies, **options):
    """The first sample is the last to finish."""

    async def reply(request):
        await anyio.sleep(len(replies) - request.params.seed)
        if isinstance(line := replies[request.params.seed], Exception):
            raise line
        return line

    step = self_consistency(samples=len(replies), params=ModelParams(seed=0), **options)
    return await scripted(reply)[0].run(step, "question")


pytestmark = pytest.mark.virtual_clock


async def test_the_majority_wins_as_it_was_first_written():
    result = await vote("Answer: Rome", "So.\nANSWER: Paris!", "Answer: no\n**Answer:** paris.")
    assert result == Consensus("Paris!", 2, 3, 0.667, {"Paris!": 2, "Rome": 1})


async def test_a_tie_goes_to_the_earliest_sample_not_the_first_to_finish():
    assert (await vote("a", "b", "a", "b")).answer == "a"


@pytest.mark.parametrize(
    ("left", "right", "votes"),
    [
        ("$1,000", "1000.", 2),
        ("thinking\n42", "Final answer:\n42", 2),
        ("1.5", "15", 1),
        ("-3", "3", 1),
        ("1/2", "12", 1),
        ("<", ">", 1),
    ],
)
async def test_which_answers_are_the_same(left, right, votes):
    assert (await vote(left, right)).votes == votes


async def test_failed_and_empty_samples_do_not_vote():
    result = await vote(ModelError("down"), "Answer:", "Answer: 4")
    assert (result.answer, result.samples, result.agreement) == ("4", 1, 1.0)


async def test_with_no_votes_it_fails_with_the_evidence():
    with pytest.raises(NoSolution, match="down") as failure:
        await vote(ModelError("down"), "Answer:")
    assert failure.value.candidates == ["", "Answer:"]
    assert isinstance(failure.value.__cause__, ModelError)


async def test_extract_and_normalize_can_be_replaced():
    result = await vote("xA", "ya", "za", extract=lambda reply: reply[1], normalize=str)
    assert result.tally == {"a": 2, "A": 1}


@pytest.mark.parametrize(("params", "sent"), [(None, 0.8), (ModelParams(temperature=0), 0)])
async def test_the_temperature(params, sent):
    harness, model = scripted(lambda _: "4")
    await harness.run(self_consistency(params=params), "2 + 2?")
    assert [(r.params.temperature, len(r.items)) for r in model.requests] == [(sent, 1)] * 5


async def test_bad_setup_is_not_taken_for_a_failed_sample():
    with pytest.raises(ConfigError, match="model"):
        await AgentHarness().run(self_consistency(), "question")
    with pytest.raises(ConfigError, match="samples of"):
        self_consistency(samples=0)
