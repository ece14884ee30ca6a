"""Content that is not among a repository's own objects."""

import asyncio

from outpost_temporal.domain.text import well_formed
from outpost_temporal.workspace.git import ask_git
from outpost_temporal.workspace.source import Source


async def missing_content(source: Source, commit: str) -> list[str]:
    """Warnings about what a checkout of `commit` lacks."""
    modules, attributes = await asyncio.gather(
        ask_git(
            source.path,
            "config",
            "--blob",
            f"{commit}:.gitmodules",
            "--get-regexp",
            r"^submodule\..*\.path$",
        ),
        ask_git(source.path, "grep", "-hF", "filter=lfs", commit, "--", ":(glob)**/.gitattributes"),
    )
    warnings = []
    if modules:
        paths = [entry.partition(".path ")[2] for entry in modules.split("\n")]
        warnings.append(f"These submodules are empty in the workspace: {', '.join(paths)}.")
    if attributes:
        patterns = [entry.split()[0] for entry in attributes.split("\n")]
        warnings.append(f"These Git LFS files are only pointers in the workspace: {', '.join(patterns)}.")
    return [well_formed(warning) for warning in warnings]
