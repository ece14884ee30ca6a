"""The host's side of a fallback: ending one agent's hold on a workspace, and giving it to the next."""

import asyncio
import shlex
import uuid
from pathlib import PurePosixPath

from outpost_temporal.domain import events
from outpost_temporal.domain.calls import HandedOver, HandOver
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.host.checkpoints import checkpoint
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.engine import Engine
from outpost_temporal.host.handoff import write_handoff
from outpost_temporal.sandbox.output import complete
from outpost_temporal.sandbox.process import Launch
from outpost_temporal.store.store import Record

_WHY = {"quota": "whose quota ran out", "provider": "whose model's provider failed"}
_LIST_LIVING = """for file in {output}/*.pid; do
    if read -r pid <"$file" && [ "$pid" != 0 ] && kill -0 "$pid" 2>/dev/null; then echo "${{file##*/}}"; fi
done"""
"""`process.sh` stays for as long as anything that its command started does, so its pid stands for the whole tree."""


class Handed(Record):
    """The outcome of a `HandOver`, so that a retry neither stops anything nor writes another handoff."""

    handed: HandedOver


async def hand_over(dispatch: LocalDispatch, engine: Engine, call: HandOver) -> HandedOver:
    """`engine` is the former agent's. The manifest changes last, so a crash before that leaves the former in place."""
    records, name = dispatch.records, dispatch.records.ref(f"{call.key}.handed")

    async def work() -> HandedOver:
        if (done := await records.store.get(Handed, name)) is None:
            await _stop_agents_processes(dispatch)
            await engine.retire(dispatch)
            await checkpoint(dispatch)
            handoff = await write_handoff(
                records,
                str(call.key),
                dispatch.name,
                why=_WHY[call.failure.code],
                prompts=call.prompts,
                pending_steers=call.pending_steers,
            )
            notices = [call.plan.announcement(call.failure), *handoff.warnings]
            await records.journal.append(name, [events.Notice(message=text) for text in notices])
            await records.journal.flush()
            handed = HandedOver(prompts=handoff.prompts, warnings=handoff.warnings)
            await records.store.put(name, done := Handed(handed=handed))
        dispatch.refresh()
        # A frozen worker may wake with this attempt long after the next agent has begun, or even the one after it.
        if len(dispatch.manifest.plan.agents) < len(call.plan.agents):
            dispatch.position.update(
                conversation=None, transcript=None, turn=None, prompts=done.handed.prompts
            )
            await dispatch.replace_plan(call.plan)
        return done.handed

    return await dispatch.effects.once(str(call.key), work)


async def _stop_agents_processes(dispatch: LocalDispatch) -> None:
    """Stop all that runs in the sandbox, but for what `setup` started: the next agent may need that database too."""
    await dispatch.disconnect_servers()
    processes = dispatch.processes
    lister = processes[f"living-{uuid.uuid4().hex[:12]}"]
    script = _LIST_LIVING.format(output=shlex.quote(str(processes.root / "output")))
    listed = await complete(lister, Launch(script, deadline_s=60), Masker(), 2**20)
    if listed.exit_code:
        raise OutpostError(
            "sandbox",
            "The agent's processes could not be listed, so no other took over. Check the host's load.",
        )
    keys = {PurePosixPath(file).stem for file in listed.stdout.splitlines()} - {lister.key}
    await asyncio.gather(*(processes[key].stop() for key in keys if not key.startswith("setup-")))
