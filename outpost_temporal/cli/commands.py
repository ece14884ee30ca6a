"""The commands and their flags. Each imports what does its work, so that `--help` loads none of that."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from outpost_temporal.cli.app import app, command
from outpost_temporal.cli.embedded.standby import standing_by
from outpost_temporal.cli.flags import (
    AgentFlags,
    BudgetFlags,
    DecisionFlags,
    Id,
    Json,
    OptionalId,
    PlaceFlags,
    Port,
    PullRequestFlags,
    RequestFlags,
    Yes,
)

__all__ = ["app"]


@command
async def run(
    request: RequestFlags,
    budget: BudgetFlags,
    agent: AgentFlags,
    place: PlaceFlags,
    yes: Yes = False,
    json: Json = False,
    pr: Annotated[
        bool, Option("--pr", help="Work on origin, then open a pull request and follow it.")
    ] = False,
) -> None:
    """Run an agent on this repository, and show it live.

    The agent works in a clone, and its work arrives as a branch. Ctrl-C detaches; the dispatch goes on.
    """
    with standing_by():
        from outpost_temporal.cli import launch

        await (launch.run_for_pull_request if pr else launch.run)(
            request, budget, agent, place, yes=yes, json=json
        )


@command
async def demo() -> None:
    """See a dispatch outlive its worker. Needs no key."""
    from outpost_temporal.cli.demo import show

    await show.play()


@command
async def start(
    request: RequestFlags,
    budget: BudgetFlags,
    agent: AgentFlags,
    place: PlaceFlags,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Start a dispatch, print its id, and return."""
    with standing_by():
        from outpost_temporal.cli import launch

        await launch.start(request, budget, agent, place, yes=yes, json=json)


@command
async def watch(
    place: PlaceFlags,
    id: OptionalId = None,
    after: Annotated[int, Option(min=0, metavar="CURSOR", help="Skip the events up to this one.")] = 0,
    yes: Yes = False,
    json: Annotated[bool, Option("--json", help="Print one event a line.")] = False,
) -> None:
    """Show a dispatch live, and ask for its approvals and answers."""
    from outpost_temporal.cli import reading

    await reading.watch(id, place, after=after, yes=yes, json=json)


@command
async def status(place: PlaceFlags, id: OptionalId = None, json: Json = False) -> None:
    """Print where a dispatch stands."""
    from outpost_temporal.cli import reading

    await reading.status(id, place, json=json)


@command
async def list(
    place: PlaceFlags,
    agent: Annotated[str | None, Option(help="Only this agent's.")] = None,
    repository: Annotated[str | None, Option(help="Only those on this repository.")] = None,
    phase: Annotated[str | None, Option(help="Only those in this phase, such as awaiting_approval.")] = None,
    limit: Annotated[int, Option(min=1, help="The most to print.")] = 50,
    json: Json = False,
) -> None:
    """List dispatches, the latest first."""
    from outpost_temporal.cli import listing

    await listing.dispatches(place, agent=agent, repository=repository, phase=phase, limit=limit, json=json)


@command
async def result(place: PlaceFlags, id: OptionalId = None, json: Json = False) -> None:
    """Wait for a dispatch to end, and print its result."""
    from outpost_temporal.cli import reading

    await reading.result(id, place, json=json)


@command
async def diff(place: PlaceFlags, id: OptionalId = None) -> None:
    """Print a dispatch's work so far, as a patch."""
    from outpost_temporal.cli.diff import diff

    await diff(id, place)


@command
async def log(place: PlaceFlags, id: OptionalId = None, json: Json = False) -> None:
    """Print a dispatch's conversation so far."""
    from outpost_temporal.cli import reading

    await reading.conversation(id, place, json=json)


@command
async def reply(
    id: Id,
    text: Annotated[str, Argument(metavar="TEXT", help="What to tell the agent.")],
    budget: BudgetFlags,
    place: PlaceFlags,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Steer a running dispatch, or continue an ended one."""
    from outpost_temporal.cli.reply import reply

    await reply(id, text, budget, place, yes=yes, json=json)


@command
async def merge(
    place: PlaceFlags,
    id: OptionalId = None,
    squash: Annotated[bool, Option("--squash", help="Commit all the work as one commit.")] = False,
    force: Annotated[bool, Option("--force", help="Merge failed, cancelled or red work too.")] = False,
) -> None:
    """Merge a dispatch's branch into the current one.

    It merges all or nothing, and never touches uncommitted changes.
    """
    from outpost_temporal.cli.merge import merge

    await merge(id, place, squash=squash, force=force)


@command
async def pr(
    flags: PullRequestFlags,
    budget: BudgetFlags,
    place: PlaceFlags,
    id: OptionalId = None,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Open a pull request for a dispatch's work, and follow it.

    Comments, red checks and conflicts send the agent back to work, until it is merged or closed.
    """
    from outpost_temporal.cli.pull_request import pr

    await pr(id, flags, budget, place, yes=yes, json=json)


@command
async def rm(
    id: Id,
    place: PlaceFlags,
    force: Annotated[bool, Option("--force", help="Remove unmerged work and kept clones too.")] = False,
) -> None:
    """Remove an ended dispatch's local branch and records."""
    from outpost_temporal.cli.remove import remove

    await remove(id, place, force=force)


@command
async def steer(
    id: Id, text: Annotated[str, Argument(metavar="TEXT", help="The instruction.")], place: PlaceFlags
) -> None:
    """Send a running agent an instruction."""
    from outpost_temporal.cli import control

    await control.steer(id, text, place)


@command
async def approve(id: Id, decision: DecisionFlags, place: PlaceFlags) -> None:
    """Allow what a dispatch asks."""
    from outpost_temporal.cli import control

    await control.decide(id, decision, place, approved=True)


@command
async def deny(id: Id, decision: DecisionFlags, place: PlaceFlags) -> None:
    """Refuse what a dispatch asks."""
    from outpost_temporal.cli import control

    await control.decide(id, decision, place, approved=False)


@command
async def answer(
    id: Id,
    text: Annotated[str, Argument(metavar="TEXT", help="The answer, or an option's number.")],
    place: PlaceFlags,
    question: Annotated[str | None, Option(help="An id from `status`, if several are pending.")] = None,
) -> None:
    """Answer an agent's question."""
    from outpost_temporal.cli import control

    await control.answer(id, text, question, place)


@command
async def budget(id: Id, budget: BudgetFlags, place: PlaceFlags, json: Json = False) -> None:
    """Replace a dispatch's budget, and wake it if it paused."""
    from outpost_temporal.cli import control

    await control.set_budget(id, budget, place, json=json)


@command
async def cancel(id: Id, place: PlaceFlags, json: Json = False) -> None:
    """Stop a dispatch. Its work so far goes on its branch."""
    from outpost_temporal.cli import control

    await control.cancel(id, place, json=json)


@command
async def init(
    config: Annotated[
        Path | None, Option(help="The file to write. Default: outpost.toml, at the repository's top.")
    ] = None,
) -> None:
    """Write an outpost.toml for this repository."""
    from outpost_temporal.cli import template

    await template.write(config)


@command
async def dev(place: PlaceFlags, port: Port = None) -> None:
    """Run the embedded server and worker in the foreground."""
    from outpost_temporal.cli import hosting

    await hosting.dev(place, port)


@command
async def worker(place: PlaceFlags, port: Port = None) -> None:
    """Serve a config on the Temporal server that is set.

    With no TEMPORAL_ADDRESS or profile, this is `dev`.
    """
    from outpost_temporal.cli import hosting

    await hosting.worker(place, port)


@command
async def gateway(
    place: PlaceFlags,
    host: Annotated[str, Option(help="The address to listen at.")] = "0.0.0.0",
    port: Annotated[int, Option(min=1, max=65534, help="Its port. The egress probe gets the next.")] = 8471,
    metrics_port: Annotated[int | None, Option(min=1, max=65535, help="Serve /metrics on this port.")] = None,
) -> None:
    """Serve keys, metering and egress to the pods of a config's agents.

    A worker starts the gateway for its own machine by itself.
    """
    from outpost_temporal.cli import gateway

    await gateway.gateway(place, host, port, metrics_port)


@command
async def doctor(
    place: PlaceFlags,
    live: Annotated[
        bool, Option("--live", help="Also have each agent's model call a tool, and say what it cost.")
    ] = False,
    json: Json = False,
) -> None:
    """Check Temporal, git, the sandboxes and the config. Spends no tokens, unless --live.

    Run it where the worker runs, as its user and with its variables.
    """
    from outpost_temporal.cli.doctor import doctor

    await doctor(place, json=json, live=live)


@command
async def schema(
    name: Annotated[
        Literal["request", "status", "result", "event", "config"],
        Argument(metavar="NAME", help="request, status, result, event or config."),
    ],
) -> None:
    """Print a JSON Schema, for other languages and for editors."""
    from outpost_temporal.cli.schema import print_schema

    print_schema(name)


@command
async def prune(
    place: PlaceFlags,
    older_than: Annotated[
        int, Option(min=0, max=36_500, metavar="DAYS", help="Keep what was written since.")
    ] = 30,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would be removed.")] = False,
    unsaved: Annotated[
        bool, Option("--unsaved", help="Also remove old kept clones, whose work is on no branch.")
    ] = False,
    json: Json = False,
) -> None:
    """Remove old transcripts and journals.

    What a running or a newer dispatch needs is kept.
    """
    from outpost_temporal.cli.prune import prune

    await prune(place, days=older_than, dry_run=dry_run, unsaved=unsaved, json=json)
