"""A dispatch's private clone. It borrows the source's objects, and returns its commits as a bundle."""

import asyncio
import json
import re
import shutil
import stat
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import cut
from outpost_temporal.files import open_untrusted, write_atomically
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.workspace.baseline import note_checkout
from outpost_temporal.workspace.capture import Capture, Capturer
from outpost_temporal.workspace.content import content_of
from outpost_temporal.workspace.copies import relocate_copies
from outpost_temporal.workspace.git import committing_as
from outpost_temporal.workspace.lfs import LargeFiles
from outpost_temporal.workspace.mirror import Mirror
from outpost_temporal.workspace.objects import send_objects
from outpost_temporal.workspace.patches import DIFF, READ_BYTES
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.scripts import SaveScript, ScriptFailed, Scripts
from outpost_temporal.workspace.source import Base, Source
from outpost_temporal.workspace.staging import STAGED, Staging, identity
from outpost_temporal.workspace.submodules import Submodules

_MAX_RESETS = 5
_UNFILTERED = (
    "A required content filter cannot run in the sandbox, so its files are there as git stores them, and a change "
    "to one cannot be saved."
)
_UNPLANNED = {
    "lfs": "Git LFS files are only pointers in the workspace, since the dispatch was planned without them.",
    "submodules": "Submodules are empty in the workspace, since the dispatch was planned without them.",
}


class Checkpoint(NamedTuple):
    commit: str | None
    """None if the tree is that of the checkpoint before."""
    left_out: list[str]
    """What to warn of if it is restored: all that it cannot hold, and what a save would have said."""


class Workspace:
    def __init__(
        self,
        processes: Processes,
        source: Source,
        base: Base,
        repository: Repository,
        mask: Masker,
        guards: Collection[str] = (),
    ) -> None:
        """`guards` are the plan's. Without those for LFS and submodules, 0.1.0 might save this clone."""
        self._guards = guards
        self._processes = processes
        self._site = processes.site
        self._source = source
        self._base = base
        self._repository = repository
        self._scripts = Scripts(processes, mask)
        self._submodules = Submodules(self._scripts, source, base.commit, repository)
        self.large_files = LargeFiles(processes, source, repository)
        self._lost_file = self._site.root / "lost.json"
        # A checkpoint may still be running when a save begins, so each has its own git folder.
        self._saving = SaveScript(self._scripts, "save", base.commit)
        self._checkpointing = SaveScript(self._scripts, "checkpoint", base.commit)

    async def clone(self) -> list[str]:
        """Check out the base, and return warnings. To repeat it is safe only before the agent starts."""
        await self._source.pin(self._site.root.name, self._base.commit)
        # If the agent removes its .git, git looks in the folders above, where the user's own may be. This stops it.
        (self._site.root / ".git").write_text("This is the top of a dispatch's folder, and no repository.\n")
        warnings = await Staging(self._site, self._source, self._base, self._repository).stage()
        warnings += await relocate_copies(self._processes, self._source, self._repository)
        for name in STAGED:
            self._processes.share(name)
        await send_objects(self._processes, self._source, self._base.commit, with_refs=True)
        content = await content_of(self._source, self._base.commit)
        unplanned = [name for name in content if name not in self._guards]
        warnings += [_UNPLANNED[name] for name in unplanned]
        if "lfs" in unplanned:
            self.large_files.disable_filter()
        else:
            self.large_files.install_filter()
        if "lfs" in content:
            warnings += await self._provide_large_files(self._base.commit)
        try:
            if await self._scripts.run("clone.sh", "checkout", self._base.commit, self._base.branch):
                warnings.append(_UNFILTERED)
            if "submodules" in content and "submodules" in self._guards and self._repository.submodules:
                warnings += await self._submodules.check_out(self.large_files)
            await note_checkout(self._processes)
            if (self._site.control / "copy").exists():
                await self._scripts.run("clone.sh", "copy")
        except ScriptFailed as error:
            raise OutpostError(
                "workspace", f"The repository could not be checked out: {cut(error.stderr, 2000)}"
            ) from None
        return warnings

    async def _provide_large_files(self, commit: str) -> list[str]:
        if "lfs" not in self._guards:
            return []
        return await self.large_files.provide(await self.large_files.own_store(), commit)

    async def capture(self) -> Capture:
        """Make a tree of the files as they are, and say where it falls short of them."""
        capture = await self._capture_at_rest()
        with suppress(FileNotFoundError):
            lost = json.loads(self._lost_file.read_bytes())
            capture.warnings += [each for each in lost if not each.endswith(tuple(capture.warnings))]
        return capture

    async def _capture_at_rest(self) -> Capture:
        with suppress(ScriptFailed):
            if not (capture := await self._capture(self._saving)).problems:
                return capture
        # A background job may be in the way. Otherwise such jobs run on, since `check` may need them.
        await self._processes.stop()
        return await self._capture(self._saving)

    async def bundle(self, target: Path, capture: Capture, message: str, earlier: str | None) -> bool:
        """Write the agent's commits to `target`, with one more if `capture` has files that those lack.

        `earlier` is the head of an earlier save, which the new head will descend from. False if there is no work.
        """
        file = self._output_file()
        await self._saving.run(
            "bundle",
            *(str(self._processes.root / "output" / file), capture.head, capture.tree, earlier or ""),
            *self._repository.copies,
            inputs={"message": message.encode()},
            environment=await self._committer(),
        )
        return await self._take_out(file, target)

    async def keep_content(self, tips: Sequence[str]) -> None:
        """Give the source what the new commits need beside git's own objects. They are in it, on no branch yet."""
        await self.large_files.keep(tips, self._base.commit)

    async def send_content(self, tips: Sequence[str]) -> None:
        """See that a remote has the same, before they are pushed."""
        if isinstance(self._source, Mirror):
            await self._submodules.require_published(tips)
            await self.large_files.upload(tips)

    async def reset(self, commit: str) -> None:
        """Make the files and the agent's HEAD those of a saved commit. Ignored files stay, so the workspace is warm."""
        await self._saving.run("recall")
        await self._submodules.undo_changes()
        if commit != self._base.commit:  # A merge may have brought in other commits and large files.
            await send_objects(self._processes, self._source, commit, beyond=self._base.commit)
            await self._provide_large_files(commit)
        wanted = await self._source.git("rev-parse", f"{commit}^{{tree}}")
        for _ in range(_MAX_RESETS):  # Taking an ignore rule away uncovers the files that it hid.
            capture = await self._capture(self._saving)
            await self._saving.run("reset", capture.tree, commit)
            await self._submodules.follow_links()
            await self._submodules.note_files()
            if capture.tree == wanted:
                break

    async def remember_git_state(self) -> None:
        """Have the next `reset` also undo what is done to the clone's branches, config and ignore rules from now."""
        await self._saving.run("remember")

    async def checkpoint(self, target: Path, before: str | None) -> Checkpoint:
        """Write to `target` what is new since the checkpoint `before`."""
        capture = await self._capture(self._checkpointing)
        if capture.withheld:
            raise OutpostError("workspace", " ".join(capture.problems))
        file = self._output_file()
        path = str(self._processes.root / "output" / file)
        printed = await self._checkpointing.run(
            "checkpoint", path, capture.head, capture.tree, before or "", environment=await self._committer()
        )
        commit = re.fullmatch(rb"([0-9a-f]{40,64})\n", printed)
        taken = await self._take_out(file, target)
        left_out = [f"This was lost with an earlier host. {problem}" for problem in capture.problems]
        left_out += [f"Before the workspace was lost: {each}" for each in capture.warnings]
        return Checkpoint(commit[1].decode() if commit and taken else None, left_out)

    async def patch(self, since: str) -> tuple[bytes, list[str]]:
        """The files as they are now, as a patch on a commit, and what that leaves out. The agent may be at work."""
        stamps = await self._processes.disk.stamps([".git", ".git/objects"])
        if sum(stat.S_ISDIR(mode) for mode, *_ in stamps.values()) < 2:  # A capture would make it anew.
            raise OutpostError("workspace", "The agent has removed its .git. Try again when it has ended.")
        script = SaveScript(self._scripts, "diff", self._base.commit)
        capture = await self._capture(script)
        if capture.withheld:
            raise OutpostError("workspace", " ".join(capture.problems))
        return await script.run("patch", str(READ_BYTES), *DIFF, since, capture.tree), capture.problems

    async def restore(self, checkpoint: str) -> None:
        """Bring a fresh clone to a checkpoint, from the bundles in the control folder."""
        await self._checkpointing.run("restore", checkpoint)
        await self._submodules.follow_links()

    async def return_to(self, checkpoint: str) -> None:
        """Undo what has changed since `restore`. Ignored files stay."""
        capture = await self._capture(self._checkpointing)
        await self._checkpointing.run("reset", capture.tree, checkpoint, f"{checkpoint}^1")

    def note_lost(self, problems: Sequence[str]) -> None:
        """Have the save warn of what an earlier host's checkpoints left out."""
        write_atomically(self._lost_file, json.dumps(problems).encode(), durable=True)

    async def _capture(self, script: SaveScript) -> Capture:
        await asyncio.to_thread(self.large_files.adopt_old_clone)
        copies = self._repository.copies
        return await Capturer(
            script, self._processes, self._source, self._base.commit, copies, self._submodules
        ).capture()

    async def _committer(self) -> dict[str, str]:
        return committing_as(*await identity(self._source, self._repository))

    @staticmethod
    def _output_file() -> str:
        return f"{uuid.uuid4().hex}.bundle"

    async def _take_out(self, name: str, target: Path) -> bool:
        """Move a file from where the sandbox wrote it to where it cannot be changed. False if there is none."""
        file, draft, folders = self._site.output / name, target.with_suffix(".draft"), self._processes.folders
        await folders.fetch(file)
        if (bundle := open_untrusted(file)) is None:
            return False
        with bundle, draft.open("wb") as copy:
            await asyncio.to_thread(shutil.copyfileobj, bundle, copy)
        draft.replace(target)
        file.unlink()
        folders.changed(file)
        return True
