"""Adapters, against recordings of the real programs."""

from pathlib import Path

import pytest

from examples.mycli import MyCli
from outpost_temporal import Agent, ClaudeCode, Codex, Model, OutpostError, Tokens, events
from outpost_temporal.adapters import Adapter, Command, decode
from outpost_temporal.adapters.tally import Tally
from outpost_temporal.domain.request import Options
from outpost_temporal.engines.cli_agent.verdict import judge
from outpost_temporal.sandbox.process import Exit
from outpost_temporal.testing import check_adapter, check_protocol
from tests.rig.adapters import Probed, Strict, Transcribed

RECORDINGS = Path(__file__).with_name("recordings")


class Gemini(Adapter):
    resumable = requires_finished = True

    def request(self, turn):
        conversation = f"--resume={turn.resume}" if turn.resume else f"--session-id={turn.id}"
        return Command("gemini", ["--output-format=stream-json", conversation], turn.text)

    def events(self, line):
        match decode(line):
            case {"type": "init", "session_id": id}:
                yield events.Conversation(id=id)
            case {"type": "message", "role": "assistant", "content": text}:
                yield events.TextDelta(text=text)
            case {"type": "result", "stats": {"input_tokens": input, "output_tokens": output}}:
                yield events.Spend(tokens=Tokens(input=input, output=output))
                yield events.Finished()


class Copilot(Adapter):
    resumable = True
    conversation_paths = (".copilot/session-state",)

    def request(self, turn):
        return Command(
            "copilot", ["--output-format=json", f"--session-id={turn.resume or turn.id}"], turn.text
        )

    def events(self, line):
        match decode(line):
            case {"type": "assistant.message", "data": {"content": text}}:
                yield events.Answer(text=text)
            case {"type": "result", "sessionId": id}:
                yield events.Conversation(id=id)


class OpenCode(Adapter):
    resumable = forkable = True
    conversation_paths = (".local/share/opencode",)

    def request(self, turn):
        conversation = [f"--session={turn.resume}"] * bool(turn.resume) + ["--fork"] * turn.fork
        return Command("opencode", ["run", "--format=json", *conversation], turn.text)

    def events(self, line):
        match decode(line):
            case {"type": "text", "sessionID": id, "part": {"text": text}}:
                yield from (events.Conversation(id=id), events.Text(text=text))
            case {
                "type": "step_finish",
                "part": {"tokens": {"input": fresh, "output": output, "cache": cache}},
            }:
                yield events.Spend(tokens=Tokens(input=fresh + cache["read"], output=output))


ADAPTERS = {"claude": ClaudeCode, "codex": Codex, "gemini": Gemini, "copilot": Copilot, "opencode": OpenCode}


@pytest.mark.parametrize("adapter", [*ADAPTERS.values(), MyCli, Strict, Probed, Transcribed])
def test_every_adapter_conforms(adapter):
    check_adapter(adapter())


class Leaky(MyCli):
    def request(self, turn):
        return Command("mycli", [f"--key={turn.key}"], turn.text)


class Injectable(MyCli):
    def request(self, turn):
        return Command("mycli", [turn.text])


class Forgetful(MyCli):
    resumable = True


class Stateful(MyCli):
    seen = 0

    def events(self, line):
        self.seen += 1
        return [events.Text(text=line)] if self.seen == 1 else []


@pytest.mark.parametrize(
    ("adapter", "rule"),
    [(Leaky, "key"), (Injectable, '"--"'), (Forgetful, "resume"), (Stateful, "line alone")],
)
def test_the_suite_catches_a_faulty_adapter(adapter, rule):
    with pytest.raises(AssertionError, match=rule):
        check_adapter(adapter())


def replay(name, exit_code=0, baseline=Tokens()):  # noqa: B008
    adapter = ADAPTERS[name.partition("-")[0]]()
    tally = Tally(Agent(adapter).usage, baseline, fork=False)
    for event in check_protocol(adapter, (RECORDINGS / f"{name}.jsonl").read_text().splitlines()):
        tally.take(event)
    return tally, judge(adapter, Options(), tally, Exit(exit_code), "", None).failure


@pytest.mark.parametrize(
    ("name", "replies"),
    [
        ("claude-partial-messages", 1),
        ("claude-subagent", 3),
        ("claude-fork", 1),
        ("claude-retry-429-529", 1),
        ("claude-background-task", 3),
        ("codex-app-server-edit-reasoning", 2),
        ("gemini-plain", 1),
        ("opencode-plain", 1),
        ("copilot-plain", 0),
    ],
)
def test_a_recorded_success_has_its_answer_its_conversation_and_each_reply_counted_once(name, replies):
    tally, failure = replay(name)
    assert (failure, tally.usage.input, tally.usage.output) == (None, 100 * replies, 10 * replies)
    assert tally.text and tally.conversation and tally.usage.complete


def test_totals_that_go_back_before_a_resume_count_only_their_gain():
    tally, _ = replay("codex-app-server-resume", baseline=Tokens(input=200, cached=80, output=20))
    assert (tally.usage.input, tally.usage.cached) == (100, 40)


@pytest.mark.parametrize(
    ("name", "exit_code", "code", "cause"),
    [
        ("claude-auth-401", 0, "process", "401"),
        ("claude-quota-subscription", 1, "quota", "limit"),
        ("claude-quota-credit", 1, "quota", "Credit balance"),
        ("claude-quota-api-usage-limit", 1, "quota", "usage limits"),
        ("claude-resume-unknown", 1, "conversation", "No conversation found"),
        ("claude-sigkill", 137, "process", "SIGKILL"),
        ("claude-sigkill", 0, "process", "without finishing"),
        ("codex-app-server-quota", 0, "quota", "usage limit"),
    ],
)
def test_a_recorded_failure_has_its_code_and_cause(name, exit_code, code, cause):
    _, failure = replay(name, exit_code)
    assert failure.code == code and cause in failure.message


def test_noise_and_notices_before_an_answer_are_no_failure():
    notices = (RECORDINGS / "claude-quota-subscription.jsonl").read_text().splitlines()[1:2]
    lines = ["Welcome!", "null", '{"type":"new"}', "Reconnecting… 2/5", *notices]
    lines += (RECORDINGS / "claude-edit.jsonl").read_text().splitlines()
    tally, decoded = (
        Tally(Agent(ClaudeCode()).usage, Tokens(), fork=False),
        check_protocol(ClaudeCode(), lines),
    )
    for event in decoded:
        tally.take(event)
    assert tally.quota and judge(ClaudeCode(), Options(), tally, Exit(0), "", None).failure is None
    assert "file-change" in [event.kind for event in decoded]


@pytest.mark.parametrize(
    ("adapter", "settings"),
    [(MyCli, {"reasoning": "high"}), (Codex, {"max_output_tokens": 10}), (ClaudeCode, {"reasoning": "none"})],
)
def test_an_unsupported_setting_is_refused_up_front(adapter, settings):
    with pytest.raises(OutpostError, match=next(iter(settings))):
        Agent(adapter(), model=Model(name="m", **settings))
