"""Running this package's git scripts in the sandbox, where a repository's filters can harm nothing else."""

import asyncio
import os
import shlex
import shutil
import uuid
from collections.abc import Iterable, Mapping
from importlib import resources

from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import cut
from outpost_temporal.sandbox.output import complete
from outpost_temporal.sandbox.process import Launch
from outpost_temporal.sandbox.processes import Processes

_DEADLINE_S = 3600
_MAX_OUTPUT_BYTES = 2**30


class ScriptFailed(OutpostError):
    def __init__(self, stderr: str) -> None:
        super().__init__("workspace", f"Git failed in the workspace: {cut(stderr.strip(), 2000)}")
        self.stderr = stderr


class Scripts:
    def __init__(self, processes: Processes, mask: Masker) -> None:
        self.processes = processes
        self._mask = mask
        self._published: set[str] = set()

    async def run(self, script: str, *arguments: str, environment: Mapping[str, str] = {}) -> bytes:
        """Run one of the `.sh` files beside this module, and return its output, which is not masked."""
        for name in {"common.sh", script} - self._published:
            self.processes.publish(name, resources.files(__package__).joinpath(name).read_bytes())
            self._published.add(name)
        command = shlex.join(["sh", str(self.processes.root / "control" / script), *arguments])
        process = self.processes[f"git-{uuid.uuid4().hex[:12]}"]
        launch = Launch(command, environment, deadline_s=_DEADLINE_S, max_output_bytes=_MAX_OUTPUT_BYTES)
        done = await complete(process, launch, self._mask, 8192)
        output = await asyncio.to_thread(process.read, "out", 0, _MAX_OUTPUT_BYTES)
        process.discard()
        if not done.exit_code:
            return output
        # An operator can make room on a host. In a remote sandbox only the agent can, so it must not wait for that.
        is_full = "No space left" in done.stderr and not self.processes.remote
        if is_full or shutil.disk_usage(self.processes.site.root).free < 2**20:
            raise Retry("The disk has no room for the workspace.")
        if done.exit_code == 127:
            raise OutpostError(
                "sandbox", f"The sandbox lacks git or a basic tool: {done.stderr} Install it there."
            )
        raise ScriptFailed(done.stderr or f"It exited with {done.exit_code}.")


class SaveScript:
    """The actions of `save.sh`, in the git folder `name`. `inspect` makes that folder, so it comes first."""

    def __init__(self, scripts: Scripts, name: str, base: str) -> None:
        self._scripts = scripts
        self._name = name
        self._base = base

    async def run(
        self,
        action: str,
        *arguments: str,
        inputs: Mapping[str, bytes] = {},
        environment: Mapping[str, str] = {},
    ) -> bytes:
        for suffix, data in inputs.items():
            await asyncio.to_thread(self._scripts.processes.publish, f"{self._name}.{suffix}", data)
        return await self._scripts.run(
            "save.sh", self._name, self._base, action, *arguments, environment=environment
        )


def nul_list(entries: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(entry) + b"\0" for entry in entries)


def sections(output: bytes) -> dict[str, list[str]]:
    """The entries under each name that `section` printed."""
    parts = (part.split("\0") for part in f"\0{os.fsdecode(output)}".removesuffix("\0").split("\0\0")[1:])
    return {name: entries for name, *entries in parts}
