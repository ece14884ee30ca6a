"""The ignored files that `copy` brings into a workspace from the user's checkout."""

import asyncio
import shutil
from collections.abc import Sequence
from pathlib import Path

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.workspace.source import Base, Source


async def stage_copies(site: Site, source: Source, base: Base, copies: Sequence[str]) -> list[str]:
    """Lay the files out in the control folder, from where `clone.sh` copies them. Returns warnings."""

    def stage(origin: Path, staged: Path) -> None:
        staged.parent.mkdir(parents=True, exist_ok=True)
        if origin.is_dir():
            shutil.rmtree(staged, ignore_errors=True)
            shutil.copytree(origin, staged, symlinks=True)
        else:
            shutil.copy(origin, staged)

    warnings = []
    for path in copies:
        if await source.git("ls-tree", base.commit, "--", f":(literal){path}"):
            raise OutpostError(
                "configuration", f"copy names {path}, which git tracks. Name only ignored files."
            )
        if (source.path / path).exists():
            await asyncio.to_thread(stage, source.path / path, site.control / "copy" / path)
        else:
            warnings.append(f"copy names {path}, which the repository's folder does not have.")
    return warnings
