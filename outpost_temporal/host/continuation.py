"""What an ended dispatch leaves for a continuation, and where the continuation starts from."""

from outpost_temporal.domain.calls import MakePlan, Saved
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import Previous
from outpost_temporal.domain.request import Branch, Options, default_branch
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.host import Host
from outpost_temporal.store.turns import Ending


async def previous_of(host: Host, options: Options) -> Previous | None:
    """What the dispatch that this one continues has left, if it is a continuation."""
    if (wanted := options.continuation) is None:
        return None
    ending = await host.store.get(Ending, host.ending(wanted.dispatch))
    if ending is None:
        if wanted.if_missing == "start":
            return None
        raise OutpostError(
            "conversation",
            f"No dispatch {wanted.dispatch} has ended here, or it was pruned. Wait for its end, or start a new one.",
        )
    for key, entry in ending.previous.entries:
        asked, kept = getattr(options, key), host.catalog.known_as(entry)
        if asked and host.catalog.known_as(asked) != kept:
            raise OutpostError(
                "configuration", f"A continuation keeps its {key}, which is {kept}. Leave {key} out."
            )
    return ending.previous


def branch_for(call: MakePlan, previous: Previous | None, name: str) -> Branch:
    """The branch to work on, and where it starts if it does not exist."""
    asked, own = call.options.branch, default_branch(call.dispatch_id)
    if previous is None:
        return asked.model_copy(update={"name": asked.name or own})
    if asked.name:
        chosen = asked.name
    elif not call.options.forks:
        chosen = previous.branch
    else:
        chosen = own if own != previous.branch else f"{own}-{name[-6:]}"
    # If the earlier branch was made and is now gone, it was merged or given up. It then starts again from HEAD.
    same_branch = chosen == previous.branch and previous.landed
    base = asked.base or (None if same_branch else previous.head)
    return asked.model_copy(update={"name": chosen, "base": base})


def ending_of(dispatch: LocalDispatch, saved: Saved) -> Ending:
    plan, base, position = dispatch.manifest.plan, dispatch.manifest.base, dispatch.position.read()
    previous = Previous(
        entries=plan.entries,
        engine=plan.engine.kind,
        branch=saved.branch or base.branch,
        head=saved.head or base.commit,
        landed=base.exists or saved.branch is not None,
        conversation=position.conversation,
        transcript=position.transcript,
        prompts=position.prompts,
    )
    return Ending(previous=previous)
