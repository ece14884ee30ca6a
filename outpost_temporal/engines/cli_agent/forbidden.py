"""Refusing to start a CLI in a workspace with settings that it must not obey, and cannot be told to ignore."""

import shlex
import uuid
from pathlib import PurePosixPath

from outpost_temporal.adapters.contract import Adapter, Turn
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import line
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.sandbox.output import complete
from outpost_temporal.sandbox.process import Launch


async def refuse_forbidden_paths(dispatch: LocalDispatch, adapter: Adapter, turn: Turn) -> None:
    """A CLI looks in its own folder and in those above it, up to the top of the workspace."""
    if not (names := adapter.forbidden_paths(turn)):
        return
    top, own = PurePosixPath(dispatch.processes.root, "workspace"), PurePosixPath(turn.workspace)
    folders = [folder.relative_to(top) for folder in (own, *own.parents) if folder.is_relative_to(top)]
    paths = shlex.join(str(folder / name) for folder in folders for name in names)
    script = f'cd {shlex.quote(str(top))} && for path in {paths}; do [ ! -e "$path" ] || echo "$path"; done'
    process = dispatch.processes[f"settings-{uuid.uuid4().hex[:12]}"]
    done = await complete(process, Launch(script, deadline_s=60), dispatch.mask, 2000)
    if done.exit_code:
        raise OutpostError(
            "sandbox", f"The workspace could not be searched for settings: {line(done.output)}"
        )
    if found := done.stdout.splitlines():
        why = "the agent's permissions" if turn.trust_settings else "trust_settings = false"
        raise OutpostError(
            "configuration",
            f"The workspace has {', '.join(found)}. {adapter.name} cannot be kept from running code that is named "
            f"there, which would get around {why}. Remove it from the repository, or use another agent.",
        )
