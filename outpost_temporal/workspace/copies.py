"""The ignored files that `copy` brings into a workspace from the user's checkout."""

import asyncio
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.sandbox.relocation import MAX_TEXT_BYTES, Moves, read_text
from outpost_temporal.sandbox.stand_in import stale_installs
from outpost_temporal.workspace.checkouts import checkouts_of
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.source import Base, Source


async def stage_copies(site: Site, source: Source, base: Base, repository: Repository) -> list[str]:
    """Lay the files out in the control folder, from where `clone.sh` copies them. Returns warnings."""

    def stage(origin: Path, staged: Path) -> None:
        staged.parent.mkdir(parents=True, exist_ok=True)
        if origin.is_dir():
            shutil.rmtree(staged, ignore_errors=True)
            shutil.copytree(origin, staged, symlinks=True)
        else:
            shutil.copy(origin, staged)

    warnings, checkout = [], repository.copy_from or source.path
    for path in repository.copies:
        if await source.git("ls-tree", base.commit, "--", f":(literal){path}"):
            raise OutpostError(
                "configuration", f"copy names {path}, which git tracks. Name only ignored files."
            )
        if (checkout / path).exists():
            await asyncio.to_thread(stage, checkout / path, site.control / "copy" / path)
        else:
            warnings.append(f"copy names {path}, which the repository's folder does not have.")
    return warnings


async def relocate_copies(processes: Processes, source: Source, repository: Repository) -> list[str]:
    """Make the paths and links in the staged files lead into the clone, not the checkout. Returns warnings.

    A virtualenv is full of them. Left as they are, its `pytest` would test the user's files, and its `pip` would
    install into the user's own virtualenv.
    """
    copies, checkout = repository.copies, repository.copy_from or source.path
    if not copies:
        return []
    clone = processes.root / "workspace"
    folders: dict[Path, PurePath] = dict.fromkeys(await checkouts_of(checkout), clone)
    folders |= {(checkout / path).resolve(): clone / path for path in copies}  # It may be a link itself.
    folders[processes.site.root] = processes.site.root  # The state folder may be inside the checkout.
    warnings = []
    for path in copies:
        copy = _Copy(checkout, processes.site.control / "copy", clone, Moves(folders))
        await asyncio.to_thread(copy.relocate, path)
        warnings += copy.warnings
        if copy.binaries:
            warnings.append(
                f"copy brings binary files that name your checkout, such as {min(copy.binaries)}. "
                f"If they load code from there, make {path} in `setup` instead."
            )
        if copy.outside and processes.sandbox.isolated:
            link, target = min(copy.outside.items())
            warnings.append(
                f"copy brings {link}, a link to {target}, which works only if the sandbox has that too. "
                f"If it does not, make {path} in `setup` instead."
            )
    return warnings


@dataclass
class _Copy:
    """One staged path. `binaries` could not be rewritten, and `outside` has the links that leave the checkout."""

    checkout: Path
    staged: Path
    clone: PurePath
    moves: Moves
    binaries: list[str] = field(default_factory=list)
    outside: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def relocate(self, path: str) -> None:
        if (self.staged / path).is_file():
            self._file(self.staged / path)
        for folder, folders, files in os.walk(self.staged / path):
            if folder.endswith("site-packages"):
                self.warnings += stale_installs(
                    self.checkout / Path(folder).relative_to(self.staged), self.moves
                )
            for file in (Path(folder, name) for name in (*folders, *files)):
                if file.is_symlink():
                    self._link(file)
                elif file.suffix != ".pyc" and file.is_file():
                    self._file(file)

    def _link(self, link: Path) -> None:
        name, written = link.relative_to(self.staged), link.readlink()
        target = Path(os.path.normpath((self.checkout / name).parent.resolve() / written))
        if moved := self.moves.path(target):
            new = os.path.relpath(moved, (self.clone / name).parent)
        else:
            new = self.outside[str(name)] = str(target)
        if new != str(written):
            link.unlink()
            link.symlink_to(new)

    def _file(self, file: Path) -> None:
        status = file.stat()
        if (data := read_text(file)) is None:
            if status.st_size <= MAX_TEXT_BYTES and self.moves.mentioned_in(file.read_bytes()):
                self.binaries.append(str(file.relative_to(self.staged)))
            return
        if file.suffix == ".pth":  # Its folders may lead into the checkout through a link.
            lines = (Path(os.fsdecode(line)) for line in data.splitlines() if line.startswith(b"/"))
            moves = Moves(self.moves.folders | {old: new for old in lines if (new := self.moves.path(old))})
        else:
            moves = self.moves
        if not moves.mentioned_in(data):
            return
        file.chmod(status.st_mode | 0o200)
        file.write_bytes(moves.text(file.name, data))
        file.chmod(status.st_mode)
        if file.suffix == ".py":
            shutil.rmtree(file.parent / "__pycache__", ignore_errors=True)
