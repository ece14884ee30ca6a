"""A dispatch's private clone. It borrows the source's objects, and returns its commits as a bundle."""

import asyncio
import os
import re
import shlex
import shutil
import uuid
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import cut
from outpost_temporal.files import open_untrusted
from outpost_temporal.sandbox.output import Completed, complete
from outpost_temporal.sandbox.process import Launch, Processes
from outpost_temporal.workspace.git import ask_git
from outpost_temporal.workspace.source import Base, Source

_GIT_DEADLINE_S = 3600


class Workspace:
    def __init__(
        self, processes: Processes, source: Source, base: Base, copies: Sequence[str], mask: Masker
    ) -> None:
        self._processes = processes
        self._site = processes.site
        self._source = source
        self._base = base
        self._copies = copies
        self._mask = mask

    async def clone(self) -> list[str]:
        """Check out the base, and return warnings. To repeat it is safe only before the agent starts."""
        await self._source.pin(self._site.name, self._base.commit)
        name, email, warnings, missing, _ = await asyncio.gather(
            ask_git(self._source.path, "config", "user.name"),
            ask_git(self._source.path, "config", "user.email"),
            self._stage_copies(),
            self._source.missing_content(self._base.commit),
            self._stage_git_files(),
        )
        await asyncio.to_thread(_make_readable, self._site.control)
        identity = (name or "Outpost", email or "outpost@localhost")
        cloned = await self._run("clone", self._base.commit, self._base.branch, *identity)
        if cloned.exit_code == 127:
            raise OutpostError(
                "sandbox", f"The sandbox lacks git or a basic tool. Install it there. {cloned.stderr}"
            )
        if cloned.exit_code:
            raise OutpostError(
                "workspace", f"The repository could not be checked out: {cut(cloned.output, 2000)}"
            )
        return warnings + missing

    async def bundle(self, target: Path) -> bool:
        """Write the commits and the uncommitted changes to `target`. False when there are none."""
        try:
            return await self._export("bundle", target) is not None
        except OutpostError:
            # A background job may have removed a file under git's hands. Otherwise they run on, for `check`.
            await self._processes.stop()
            return await self._export("bundle", target) is not None

    async def checkpoint(self, target: Path, before: str | None) -> str | None:
        """Write to `target` what is new since the checkpoint `before`. Returns the new commit, or None."""
        commit = await self._export("checkpoint", target, before or "")
        return commit if re.fullmatch("[0-9a-f]{40,64}", commit or "") else None

    async def restore(self, checkpoint: str) -> None:
        """Bring the clone to a checkpoint, from the bundles in the control folder."""
        if (done := await self._run("restore", checkpoint)).exit_code:
            raise OutpostError("workspace", f"The checkpoint could not be restored: {cut(done.output, 2000)}")

    async def _export(self, action: str, target: Path, *details: str) -> str | None:
        name = f"{uuid.uuid4().hex}.bundle"
        file = str(self._processes.root / "output" / name)
        made = await self._run(action, self._base.commit, file, *details, *self._copies)
        if made.exit_code and (
            "No space left" in made.stderr or shutil.disk_usage(self._site.root).free < 2**20
        ):
            raise Retry("The disk has no room for the work to be saved.")
        if made.exit_code:
            raise OutpostError("workspace", f"The work could not be committed: {cut(made.output, 2000)}")

        def copy_out() -> bool:
            if (bundle := open_untrusted(self._site.output / name)) is None:
                return False
            draft = target.with_suffix(".draft")
            with bundle, draft.open("wb") as copy:
                shutil.copyfileobj(bundle, copy)
            draft.replace(target)
            (self._site.output / name).unlink()
            return True

        return made.stdout.strip() if await asyncio.to_thread(copy_out) else None

    async def _run(self, *arguments: str) -> Completed:
        script = resources.files(__package__).joinpath("workspace.sh").read_bytes()
        self._processes.publish("workspace.sh", script)
        command = shlex.join(["sh", str(self._processes.root / "control/workspace.sh"), *arguments])
        process = self._processes[f"git-{uuid.uuid4().hex[:12]}"]
        return await complete(process, Launch(command, deadline_s=_GIT_DEADLINE_S), self._mask, 8192)

    async def _stage_git_files(self) -> None:
        """Lay out what the clone's `.git` takes from the source's."""
        source, folder = self._source, self._site.control / "git"
        refs, shallow, exclude = await asyncio.gather(
            source.git("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags"),
            source.git_path("shallow"),
            source.git_path("info/exclude"),
        )
        copies = "".join("\n/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in self._copies)

        def write() -> None:
            files = {
                "objects/info/alternates": b"../../../objects",
                "info/exclude": (exclude.read_bytes() if exclude.exists() else b"") + copies.encode(),
            }
            if refs:
                files["packed-refs"] = os.fsencode(refs.replace(" refs/heads/", " refs/remotes/origin/"))
            if shallow.exists():
                files["shallow"] = shallow.read_bytes().rstrip()
            for name, data in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(data + b"\n")

        await asyncio.to_thread(write)

    async def _stage_copies(self) -> list[str]:
        def stage(origin: Path, staged: Path) -> None:
            staged.parent.mkdir(parents=True, exist_ok=True)
            if origin.is_dir():
                shutil.rmtree(staged, ignore_errors=True)
                shutil.copytree(origin, staged, symlinks=True)
            else:
                shutil.copy(origin, staged)

        warnings = []
        for path in self._copies:
            if await self._source.git("ls-tree", self._base.commit, "--", f":(literal){path}"):
                raise OutpostError(
                    "configuration", f"copy names {path}, which git tracks. Name only ignored files."
                )
            if (self._source.path / path).exists():
                await asyncio.to_thread(stage, self._source.path / path, self._site.control / "copy" / path)
            else:
                warnings.append(f"copy names {path}, which the repository's folder does not have.")
        return warnings


def _make_readable(folder: Path) -> None:
    """Let the sandbox's user read what was staged, whatever the umask."""
    for path in folder.rglob("*"):
        if not path.is_symlink():
            mode = path.stat().st_mode
            path.chmod(mode | (0o555 if mode & 0o100 else 0o444))
