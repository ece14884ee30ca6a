"""How an ACP agent's lines are read: recordings of the presets' CLIs, and lines written by hand."""

import dataclasses
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from outpost_temporal import (
    Acp,
    Agent,
    Copilot,
    GeminiCli,
    Model,
    OpenCode,
    OutpostError,
    Permissions,
    Rule,
    Tokens,
)
from outpost_temporal.adapters import Turn
from outpost_temporal.adapters.acp_session import _AFTER_STEER
from outpost_temporal.adapters.credentials import credentials
from outpost_temporal.adapters.tally import Tally
from outpost_temporal.testing import check_adapter

RECORDINGS = Path(__file__).with_name("recordings")
PRESETS = {"gemini": GeminiCli, "copilot": Copilot, "opencode": OpenCode}
ALLOW_ALL = Permissions()
FIRST_PROMPT = 3


class Client:
    """Reads lines as the engine does."""

    def __init__(self, adapter, **turn):
        self.adapter = adapter
        self.session = adapter.live_input(dataclasses.replace(Turn.sample(), **turn))
        self.tally = Tally(Agent(adapter, model="gpt-4.1").usage, Tokens(), fork=False)
        self.events, self.sent, self.asks, self.withdrawn, self.confirmed = [], [], [], [], 0

    def read(self, **message):
        heard = self.session.read(json.dumps(message))
        self.sent += map(json.loads, heard.replies)
        self.asks += heard.asks
        self.withdrawn += heard.withdrawn
        self.confirmed += heard.consumed
        self.events += heard.events
        for event in heard.events:
            self.tally.take(event)
        return heard

    def update(self, kind, /, session="s", **fields):
        self.read(
            method="session/update",
            params={"sessionId": session, "update": {"sessionUpdate": kind, **fields}},
        )

    def say(self, text, **fields):
        self.update("agent_message_chunk", content={"type": "text", "text": text}, **fields)

    def ask(self, kinds=("allow_always", "allow_once", "reject_always", "reject_once"), **call):
        options = [{"optionId": kind, "kind": kind} for kind in kinds]
        params = {"sessionId": "s", "toolCall": {"toolCallId": "c", **call}, "options": options}
        self.read(id=0, method="session/request_permission", params=params)

    def end(self, reason="end_turn"):
        prompt = [each for each in self.sent if each.get("method") == "session/prompt"][-1]
        self.read(id=prompt["id"], result={"stopReason": reason})

    @property
    def prompts(self):
        return [
            each["params"]["prompt"][0]["text"]
            for each in self.sent
            if each.get("method") == "session/prompt"
        ]

    def of_kind(self, kind):
        return [event for event in self.events if event.kind == kind]


def prompted(adapter=None, **turn):
    client = Client(adapter or Acp(binary="agent"), **turn)
    client.read(id=1, result={"protocolVersion": 1})
    client.read(id=2, result={"sessionId": "s"})
    return client


def replay(name, scenario, **options):
    """The recordings' requests were numbered from 101."""
    lines = (RECORDINGS / f"{name}-acp-{scenario}.jsonl").read_text().splitlines()
    messages = list(map(json.loads, lines))
    session = next(each["params"]["sessionId"] for each in messages if "params" in each)
    client = Client(PRESETS[name](**options), resume=session if scenario == "load" else None)
    for message in messages:
        heard = client.read(**message | ({} if "method" in message else {"id": message["id"] - 100}))
        assert any(heard) or client.adapter.is_routine(json.dumps(message)), message
    return client


@pytest.mark.parametrize(
    "adapter", [*(preset() for preset in PRESETS.values()), Acp(binary="agent")], ids=lambda each: each.name
)
def test_each_conforms(adapter):
    check_adapter(adapter)


@pytest.mark.parametrize(("name", "counted"), [("gemini", 200), ("copilot", 200), ("opencode", 100)])
def test_a_recorded_turn_has_its_command_its_answer_and_a_lower_bound_of_its_usage(name, counted):
    client = replay(name, "shell")
    tally, (tool,), (result,) = client.tally, client.of_kind("tool"), client.of_kind("tool-result")
    assert (tool.name, tool.input, result.preview[:2]) == ("shell", {"command": "touch c.txt; echo hi"}, "hi")
    assert (tally.text, tally.finished, tally.answered, tally.failure) == ("Done.", True, True, None)
    assert (tally.usage.input, tally.usage.complete, client.confirmed) == (counted, False, 1)
    assert "Let me think." in client.of_kind("reasoning")[0].text


@pytest.mark.parametrize("name", PRESETS)
def test_the_past_that_a_recorded_load_replays_is_not_heard(name):
    client = replay(name, "load")
    assert [event.kind for event in client.events] == [
        *("conversation", "text-delta", "text", "message-usage", "result", "finished")
    ]
    assert client.tally.text == "Again."


@pytest.mark.parametrize("name", ["gemini", "copilot"])
def test_a_recorded_request_for_permission_has_the_whole_command(name):
    (ask,) = replay(name, "shell", permissions=ALLOW_ALL).asks
    assert (ask.tool, ask.command) == ("shell", "touch c.txt; echo hi")


def test_a_call_that_should_have_asked_and_did_not_fails_the_turn():
    assert "without asking" in replay("opencode", "shell", permissions=ALLOW_ALL).tally.failure


@pytest.mark.parametrize("reason", ["max_tokens", "max_turn_requests", "refusal", "cancelled", "new", None])
def test_any_stop_reason_but_end_turn_is_a_failure(reason):
    client = prompted()
    client.say("All done.")
    client.end(reason)
    assert (str(reason) in client.tally.failure, client.tally.finished) == (True, False)


@pytest.mark.parametrize(
    ("code", "message", "is_quota", "is_down"),
    [
        (429, "You have exhausted your daily quota on this model.", True, True),
        (-32603, "Internal error: Your credit balance is too low.", True, False),
        (503, "The model is overloaded.", False, True),
        (-32603, "Internal error: Bad key.", False, False),
    ],
)
def test_an_error_fails_the_turn_and_leaves_the_prompt_unconfirmed(code, message, is_quota, is_down):
    client = prompted()
    client.read(id=FIRST_PROMPT, error={"code": code, "message": message})
    tally = client.tally
    assert message in tally.failure
    assert (bool(tally.quota), tally.provider_down, client.confirmed) == (is_quota, is_down, 0)


@pytest.mark.parametrize(("code", "is_lost"), [(-32002, True), (-32000, False)])
def test_a_session_that_does_not_load_is_lost_unless_the_sign_in_failed(code, is_lost):
    client = Client(Acp(binary="agent"), resume="s")
    client.read(id=1, result={"protocolVersion": 1, "agentCapabilities": {"loadSession": True}})
    client.read(id=2, error={"code": code, "message": "No."})
    assert (client.adapter.lost_conversation(client.tally.failure), client.prompts) == (is_lost, [])


def test_another_version_of_the_protocol_gets_no_session():
    client = Client(Acp(binary="agent"))
    client.read(id=1, result={"protocolVersion": 2})
    assert ("version 2" in client.tally.failure, client.sent) == (True, [])


def test_words_before_a_tool_call_or_from_another_session_are_no_answer():
    client = prompted()
    client.say("I will look.")
    client.update("tool_call", toolCallId="c", kind="read", status="completed")
    client.say("A subagent's.", session="other")
    client.end()
    assert (client.tally.finished, client.tally.answered) == (True, False)


def test_copilots_own_words_are_no_answer_and_its_error_is_a_failure():
    client = prompted(Copilot())
    client.say("Half ")
    client.say("Info: Operation cancelled by user")
    client.end()
    assert (client.tally.answered, client.tally.failure) == (False, None)

    client = prompted(Copilot())
    client.say("Error: 429 You exceeded your current quota.")
    client.end()
    assert (bool(client.tally.failure), bool(client.tally.quota), client.confirmed) == (True, True, 0)


@pytest.mark.parametrize("is_completed", [True, False])
def test_of_geminis_attempts_only_a_completed_last_one_is_an_answer(is_completed):
    client = prompted(GeminiCli())
    client.update("tool_call", toolCallId="c", status="completed")
    client.say("Ha")
    client.say("Whole.", _meta={"retry": True, "reset": True})
    if is_completed:
        client.update("usage_update")
    client.end()
    assert client.tally.text == "Whole." * is_completed


def test_a_prompt_that_gemini_has_forgotten_fails_the_turn_and_is_not_confirmed():
    client = prompted(GeminiCli())
    client.say("Half ")
    client.end()
    assert ("broke off" in client.tally.failure, client.confirmed) == (True, 0)


def test_steers_wait_for_the_prompt_and_count_once_the_model_acts_on_them():
    client = prompted(text="Start.")
    client.say("Working.")
    for text in ("/allow-all", "And this."):
        ping = json.loads(client.session.encode(text))
        client.read(id=ping["id"], error={"code": -32601, "message": "Method not found"})
    assert client.prompts == ["Start."]

    client.end()
    assert client.prompts == ["Start.", f"The user writes:\n/allow-all\n\nAnd this.\n\n{_AFTER_STEER}"]
    assert (client.confirmed, client.tally.finished, client.tally.failure) == (1, False, None)
    client.say("Done.")
    client.end()
    assert (client.confirmed, client.tally.finished, client.tally.text) == (3, True, "Done.")


def test_a_steer_that_comes_just_after_the_answer_takes_the_agent_back_to_work():
    client = prompted(text="Start.")
    client.say("Done.")
    client.end()
    ping = json.loads(client.session.encode("More."))
    client.read(id=ping["id"], error={"code": -32601, "message": "Method not found"})
    assert (client.prompts, client.tally.finished) == (["Start.", f"More.\n\n{_AFTER_STEER}"], False)


def test_an_option_that_holds_for_later_calls_is_never_taken():
    client = prompted(Acp(binary="agent", permissions=ALLOW_ALL))
    client.ask()
    client.ask(kinds=("allow_always", "reject_always"))
    replies = [json.loads(ask.reply(denial)) for ask in client.asks for denial in (None, "No.")]
    assert [reply["result"]["outcome"].get("optionId") for reply in replies] == [
        "allow_once",
        "reject_once",
        None,
        None,
    ]


def test_a_request_is_withdrawn_when_its_call_ends():
    client = prompted(Acp(binary="agent", permissions=ALLOW_ALL))
    client.ask()
    client.update("tool_call_update", toolCallId="c", status="failed")
    assert client.withdrawn == [client.asks[0].id]


def test_a_title_is_not_taken_for_a_command_and_an_edit_may_be_any_write():
    client = prompted(Acp(binary="agent", permissions=ALLOW_ALL))
    client.ask(kind="execute", title="ls")
    client.ask(toolCallId="d", kind="edit", content=[{"type": "diff", "path": "a", "newText": "b"}])
    command, edit = client.asks
    assert (command.tool, command.command) == ("shell", None)
    assert (edit.tool, edit.also_as, edit.paths, "newText" in str(edit.input)) == (
        "write_file",
        ("edit_file",),
        ["a"],
        True,
    )


def test_copilots_request_to_move_a_file_is_judged_by_both_paths():
    client = prompted(Copilot(permissions=ALLOW_ALL))
    patch = "*** Begin Patch\n*** Update File: kept\n*** Move to: moved\n*** End Patch"
    client.update("tool_call", toolCallId="c", kind="edit", status="pending", rawInput=patch)
    client.ask(kind="edit", rawInput={"fileName": "moved"}, locations=[{"path": "moved"}])
    assert set(client.asks[0].paths) == {"kept", "moved"}


def test_a_request_for_the_clients_files_is_refused():
    client = prompted()
    client.read(id=7, method="fs/write_text_file", params={"path": "a", "content": "b"})
    assert (client.sent[-1]["id"], client.sent[-1]["error"]["code"]) == (7, -32601)


DATABASE = ".local/share/opencode/opencode.db"


def opencode_files(folder, script):
    """As a killed process leaves them, with the rows still in the log."""
    with closing(sqlite3.connect(folder / "db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.executescript(
            f"CREATE TABLE session (directory); INSERT INTO session VALUES ('/old'); {script}"
        )
        return {DATABASE: (folder / "db").read_bytes(), f"{DATABASE}-wal": (folder / "db-wal").read_bytes()}


def test_opencodes_sessions_move_to_the_new_workspace(tmp_path):
    moved = OpenCode().relocate(Turn.sample(), opencode_files(tmp_path, ""))
    (tmp_path / "moved").write_bytes(moved[DATABASE])
    with closing(sqlite3.connect(tmp_path / "moved")) as database:
        assert database.execute("SELECT directory FROM session").fetchall() == [("/workspace",)]


def test_the_worker_runs_no_trigger_of_opencodes_database(tmp_path):
    trigger = "CREATE TRIGGER back AFTER UPDATE ON session BEGIN UPDATE session SET directory = '/old'; END"
    with pytest.raises(OutpostError, match="cannot be read"):
        OpenCode().relocate(Turn.sample(), opencode_files(tmp_path, trigger))


@pytest.mark.parametrize(
    ("adapter", "model", "remedy"),
    [
        (Acp(), None, "binary"),
        (Acp(binary="agent", base_url="http://127.0.0.1:1"), None, "base_url"),
        (Copilot(), None, "model"),
        (OpenCode(), None, "model"),
        (GeminiCli(), Model(name="gemini-2.5-pro", reasoning="high"), "reasoning"),
    ],
)
def test_a_config_that_cannot_work_is_refused(adapter, model, remedy):
    with pytest.raises(OutpostError, match=remedy):
        adapter.bind(model)


def test_a_rule_that_would_hold_nothing_back_is_refused():
    deny = Permissions(rules=(Rule(effect="deny", tools=("read_file",)),))
    GeminiCli.oversight.check(deny, "GeminiCli")
    for adapter in (Copilot, OpenCode, Acp):
        with pytest.raises(OutpostError):
            adapter.oversight.check(deny, adapter.__name__)


def test_a_preset_takes_its_usual_key_and_never_the_users_login():
    assert credentials(GeminiCli(), isolated=False).variable == "GEMINI_API_KEY"
    with pytest.raises(OutpostError, match="cannot use your own login"):
        credentials(GeminiCli(auth="login"), isolated=False)
