"""Sending git objects to a remote sandbox, whose clone cannot borrow them from the source in place."""

import tempfile
from pathlib import Path

from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.workspace.git_input import git_with_input
from outpost_temporal.workspace.source import Source


async def send_objects(
    processes: Processes, source: Source, commit: str, *, with_refs: bool = False, beyond: str | None = None
) -> None:
    """Send the history of `commit`, less that of `beyond`. `with_refs` adds that of the refs which were staged.

    It travels as a pack with its index, which the clone uses as it is. Does nothing if the folders are shared.
    """
    if processes.remote is None:
        return
    site, revisions = processes.site, [commit, *([f"^{beyond}"] if beyond else [])]
    if with_refs and (refs := site.control / "git/packed-refs").exists():
        revisions += [entry.split()[0].decode() for entry in refs.read_bytes().splitlines()]
    (packs := site.objects / "pack").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=site.objects) as drafts:
        # A partial clone lacks older versions of files, and must not fetch them all for this.
        options = ("--quiet", "--revs", "--delta-base-offset", "--missing=allow-promisor")
        await git_with_input(
            source.path, "\n".join([*revisions, ""]), "pack-objects", *options, f"{drafts}/pack"
        )
        files = [file.replace(packs / file.name) for file in Path(drafts).iterdir()]
    for file in files:
        processes.folders.changed(file)
    await processes.sync()
    for file in files:
        file.unlink(missing_ok=True)
