"""A reply that is empty, or only reasoning, is no answer."""

import pytest

from outpost_temporal import Anthropic, Budget, OpenAI, OpenAIResponses
from outpost_temporal.testing import Reply
from tests.rig.clis import CLAUDE, CODEX
from tests.rig.rig import DONE, shell

EMPTY = [Reply(thinking="Let me think."), Reply(" \n"), Reply()]
NUDGE = "Your last reply was empty"


@pytest.mark.parametrize(("provider", "path"), [(Anthropic, ""), (OpenAI, "/v1"), (OpenAIResponses, "/v1")])
async def test_the_model_is_asked_again_and_then_the_dispatch_fails_with_its_work_kept(rig, provider, path):
    await rig.serve(rig.agent(provider=provider(base_url=rig.model.url + path, api_key_env=False)))
    replies = iter([*EMPTY[:2], shell("touch made"), *EMPTY[1:], DONE])
    result = await rig.run(lambda seen: next(replies))
    assert (result.text, result.usage.input, result.usage.complete) == ("Done.", 600, True)
    assert rig.last.prompts[-1].startswith(NUDGE)

    replies = iter([shell("touch made"), *EMPTY])
    error = await rig.fail(lambda seen: next(replies))
    assert (error.code, error.result.usage.input) == ("response", 400)
    assert "asked 3 times" in error.message and "made" in rig.repo.files(error.result.branch)


async def test_empty_replies_stop_at_the_budget(rig):
    await rig.serve(rig.agent(budget=Budget(total=150)))
    error = await rig.fail(lambda seen: Reply())
    assert (error.code, len(rig.model.requests)) == ("budget", 2)


@pytest.mark.needs("agents")
@pytest.mark.parametrize(
    "cli", [CLAUDE, pytest.param(CODEX, marks=pytest.mark.slow)], ids=["claude", "codex"]
)
async def test_a_cli_that_ends_without_an_answer_is_resumed_and_then_fails(rig, cli):
    def script(then):
        def reply(seen):
            if not seen.results:
                return cli.shell("touch made", text="I will begin.")
            return then if NUDGE in str(seen.prompts) else EMPTY[0]

        return reply

    cli.spawn(rig)
    result = await rig.run(script(DONE))
    assert (result.text, result.turns) == ("Done.", 2)

    error = await rig.fail(script(Reply()))
    assert (error.code, error.result.turns) == ("response", 3)
    assert "made" in rig.repo.files(error.result.branch)
