"""Git on the worker's machine, for the commands that read their standard input."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from outpost_temporal.workspace.git import git


async def git_with_input(
    folder: Path, text: str, *arguments: str, environment: Mapping[str, str] = {}
) -> str:
    with tempfile.TemporaryFile() as file:
        file.write(text.encode(errors="surrogateescape"))
        file.seek(0)
        return await git(folder, *arguments, stdin=file, environment=environment)
