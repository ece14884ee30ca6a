"""The flags that commands share. A new field here is a new flag of every command that takes its group."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from outpost_temporal.cli.completion import dispatch_ids

Id = Annotated[
    str, Argument(metavar="ID", help="The dispatch's id, or its start.", autocompletion=dispatch_ids)
]
OptionalId = Annotated[
    str | None,
    Argument(
        metavar="[ID]",
        help="The dispatch's id, or its start. Default: this checkout's latest.",
        autocompletion=dispatch_ids,
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Approve whatever the dispatch asks.")]
Port = Annotated[
    int | None, Option(min=1, max=65535, help="The embedded server's port. Default: 7233, if it is free.")
]


@dataclass(frozen=True)
class PlaceFlags:
    config: Annotated[
        Path | None, Option(help="Default: the nearest outpost.toml, from here up to the repository's top.")
    ] = None
    state_dir: Annotated[
        Path | None, Option(envvar="OUTPOST_STATE_DIR", help="Overrides the config's state_dir.")
    ] = None


@dataclass(frozen=True)
class RequestFlags:
    brief: Annotated[str | None, Argument(metavar="BRIEF", help="The task.")] = None
    brief_file: Annotated[Path | None, Option(help="Read the brief from a file, or with -, stdin.")] = None
    id: Annotated[str | None, Option(help="The dispatch's id. Default: from the brief.")] = None
    continues: Annotated[
        str | None,
        Option("--continue", metavar="ID", help="Go on with an ended dispatch's branch and conversation."),
    ] = None
    fork: Annotated[bool, Option("--fork", help="With --continue: in a new branch and conversation.")] = False
    agent: Annotated[str | None, Option(help="An agent's name in the config.")] = None
    repository: Annotated[str | None, Option(help="A repository's name in the config.")] = None
    branch: Annotated[str | None, Option(help="Where the work goes. Default: outpost/ID.")] = None
    base: Annotated[str | None, Option(help="Where a new branch starts. Default: HEAD.")] = None
    with_changes: Annotated[
        bool,
        Option("--with-changes", help="Take your uncommitted changes along. The checkout stays as it is."),
    ] = False
    on_conflict: Annotated[
        str | None,
        Option(
            metavar="rescue|merge",
            help="If the branch moves meanwhile: put the work on a rescue branch (default), or merge if that is clean.",
        ),
    ] = None
    check: Annotated[
        str | None,
        Option(metavar="CMD", help="Must pass on the work. A failure goes back to the agent, up to 3 times."),
    ] = None
    deadline_s: Annotated[
        float | None, Option("--deadline", metavar="SECONDS", help="Active time per turn. Default: 3600.")
    ] = None
    idle_s: Annotated[
        float | None, Option("--idle", metavar="SECONDS", help="The longest silence. Default: 600.")
    ] = None
    idempotency_key: Annotated[str | None, Option(help="A repeat returns the first one's result.")] = None
    passes: Annotated[int | None, Option(help="Repeat the brief up to this often, in one workspace.")] = None
    until: Annotated[list[str] | None, Option(metavar="TEXT", help="Stop at an answer that holds this.")] = (
        None
    )
    metadata: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Echoed in the result. May be repeated.")
    ] = None


@dataclass(frozen=True)
class BudgetFlags:
    usd: Annotated[float | None, Option("--budget-usd", "--usd", help="The most dollars to spend.")] = None
    tokens: Annotated[
        int | None, Option("--budget-tokens", "--tokens", help="The most tokens, input plus output.")
    ] = None
    pause: Annotated[
        bool | None,
        Option("--pause-on-exhausted/--fail-on-exhausted", help="What happens when the budget is spent."),
    ] = None

    def table(self) -> dict[str, object]:
        """The keys of a budget that were given."""
        ending = None if self.pause is None else "pause" if self.pause else "fail"
        keys = {"usd": self.usd, "total": self.tokens, "on_exhausted": ending}
        return {key: value for key, value in keys.items() if value is not None}


@dataclass(frozen=True)
class AgentFlags:
    cli: Annotated[
        str | None,
        Option(help="Run claude, codex, gemini, copilot or opencode in place of the built-in loop."),
    ] = None
    provider: Annotated[
        str | None, Option(help="anthropic, openai or openai-responses. Default: the one whose key is set.")
    ] = None
    model: Annotated[str | None, Option(help="Default: claude-sonnet-5-5, or gpt-5.5.")] = None
    base_url: Annotated[str | None, Option(help="Another server for the provider's API.")] = None
    api_key_env: Annotated[str | None, Option(metavar="NAME", help="The variable that holds the key.")] = None
    keyless: Annotated[bool, Option("--keyless", help="The server at --base-url needs no key.")] = False


@dataclass(frozen=True)
class PullRequestFlags:
    title: Annotated[str | None, Option(help="Default: the subject of the dispatch's first commit.")] = None
    base: Annotated[str | None, Option(help="The branch to merge into.")] = None
    draft: Annotated[bool, Option("--draft", help="Open it as a draft.")] = False
    max_rounds: Annotated[
        int | None, Option(help="How often the agent may go back to work. Default: 10.")
    ] = None


@dataclass(frozen=True)
class DecisionFlags:
    approval: Annotated[
        str | None, Argument(metavar="[APPROVAL]", help="An id from `status`. Default: the dispatch's start.")
    ] = None
    by: Annotated[str | None, Option(help="Who decides. Default: your user name.")] = None
    reason: Annotated[str | None, Option(help="Recorded with the decision.")] = None
