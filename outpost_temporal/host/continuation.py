"""What an ended dispatch leaves for a continuation, and the branch on which that works."""

from outpost_temporal.domain.calls import Address, MakePlan, Saved
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import RESCUE, UNPUSHED, Previous
from outpost_temporal.domain.request import Branch, Options, default_branch
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.handoff import write_handoff
from outpost_temporal.host.host import Host
from outpost_temporal.host.records import Records
from outpost_temporal.host.screening import screened_mark
from outpost_temporal.host.start import Start
from outpost_temporal.store.prune import folders_of
from outpost_temporal.store.store import Store
from outpost_temporal.store.turns import Begun, Ending


async def previous_of(host: Host, options: Options) -> Previous | None:
    """What the dispatch that this one continues has left, if it is a continuation."""
    if (wanted := options.continuation) is None:
        return None
    begun = await host.store.get(Begun, host.beginning(wanted.dispatch)) if host.store.shared else None
    ending = await host.store.get(Ending, host.ending(wanted.dispatch))
    previous = await _completed(host.store, ending.previous) if ending else None
    if begun and not await _has_ended(host.store, begun.dispatch, previous):
        raise OutpostError(
            "conversation",
            f"The latest dispatch {wanted.dispatch} has not saved its work: it still runs, or its host is away. "
            "Wait for that, or start a new one that is no continuation.",
        )
    if previous is None:
        if wanted.if_missing == "start":
            return None
        raise OutpostError(
            "conversation",
            f"No dispatch {wanted.dispatch} has ended here, or it was pruned. Wait for its end, or start a new one.",
        )
    kept = host.catalog.known_as(previous.entries.repository)
    if options.repository and host.catalog.known_as(options.repository) != kept:
        raise OutpostError(
            "configuration", f"A continuation keeps its repository, which is {kept}. Leave repository out."
        )
    return previous


async def with_handoff(host: Host, name: str, previous: Previous) -> tuple[Previous, list[str]]:
    """`previous` with a handoff in place of its conversation, and warnings. `name` is the new dispatch's."""
    if previous.dispatch is None:
        raise OutpostError(
            "conversation",
            "The earlier dispatch left no records for another agent to go on from. Start a new one on its branch.",
        )
    records = Records(host.store, Address(name=name), host.catalog.masker())
    handoff = await write_handoff(
        records, "earlier", previous.dispatch, why="whose part has ended", prompts=previous.prompts
    )
    changes = {"conversation": None, "transcript": None, "prompts": handoff.prompts}
    return previous.model_copy(update=changes), handoff.warnings


def unscreened_agents(previous: Previous | None, *, changes_agent: bool) -> tuple[str, ...]:
    """The earlier agents whose work was held back, perhaps because it holds one of their credentials."""
    if previous is None or previous.screened or not previous.branch.startswith(f"{UNPUSHED}/"):
        return ()
    own = [previous.entries.agent] if changes_agent else []
    return tuple(dict.fromkeys([*previous.unscreened, *own]))


async def _has_ended(store: Store, dispatch: str, previous: Previous | None) -> bool:
    """Whether `previous` is what `dispatch` left, or what a later one left. 0.1.0 ends them, and notes no `Begun`."""
    if previous and previous.dispatch == dispatch:
        return True
    written = {entry.name: entry.modified for entry in await store.list(dispatch)}
    if (began := written.get(f"{dispatch}/start")) is None:  # It was pruned.
        return True
    others = await store.list(previous.dispatch) if previous and previous.dispatch else []
    return any(entry.name.endswith("/start") and entry.modified > began for entry in others)


async def _completed(store: Store, previous: Previous) -> Previous:
    """Fill in what 0.1.0 did not record in an ending, from its other records."""
    if previous.dispatch or not (folders := folders_of(previous)):
        return previous
    update: dict[str, object] = {"dispatch": (dispatch := folders[-1])}
    if await store.read(f"{dispatch}/landing") is None:
        update["kept"] = f"its clone, {dispatch} in the state folder of its worker"
    # A continuation on 0.1.0 stayed on such a branch, which is named after the dispatch that made it.
    prefix, _, maker = previous.branch.partition("/")
    if prefix in (RESCUE, UNPUSHED) and (start := await store.get(Start, f"{maker}/start")):
        base = start.base
        update |= {
            "meant_for": base.branch,
            "began_at": base.commit,
            "tip": base.commit if base.exists else None,
        }
    return previous.model_copy(update=update)


def branch_for(call: MakePlan, previous: Previous | None, name: str) -> Branch:
    """The branch to work on. For a continuation, `workspace.resuming` chooses the first commit."""
    asked, own = call.options.branch, default_branch(call.dispatch_id)
    if previous is None:
        return asked.model_copy(update={"name": asked.name or own})
    if asked.name:
        chosen = asked.name
    elif not call.options.forks:
        chosen = previous.named_branch
    else:
        chosen = own if own != previous.named_branch else f"{own}-{name[-6:]}"
    # This `base` is for a worker of 0.1.0, should one open the workspace.
    same_branch = chosen == previous.branch and previous.landed
    base = asked.base or (None if same_branch else previous.head)
    return asked.model_copy(update={"name": chosen, "base": base})


def ending_of(dispatch: LocalDispatch, saved: Saved) -> Ending:
    manifest, position = dispatch.manifest, dispatch.position.read()
    plan, base, carried = manifest.plan, manifest.base, manifest.carried
    branch, head = saved.branch or base.branch, saved.head or base.commit
    if saved.branch is None and carried.inherited and plan.previous and not base.exists:
        branch, head = (
            plan.previous.branch,
            plan.previous.head,
        )  # Nothing landed, so that work is where it was.
    has_work = saved.branch is not None or carried.inherited
    previous = Previous(
        entries=plan.entries,
        engine=plan.engine.kind,
        branch=branch,
        head=head,
        landed=base.exists or has_work,
        conversation=position.conversation,
        transcript=position.transcript,
        prompts=position.prompts,
        dispatch=dispatch.name,
        no_commits=not has_work,
        kept=saved.kept,
        cli=plan.engine.cli,
        unscreened=plan.unscreened,
        screened=screened_mark(dispatch).exists(),
    )
    if branch != base.branch:
        update = {
            "meant_for": base.branch,
            "began_at": base.commit if saved.branch else None,
            "tip": base.commit if base.exists else carried.tip,
        }
        previous = previous.model_copy(update=update)
    return Ending(previous=previous)
