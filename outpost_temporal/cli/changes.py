"""`--with-changes`: a commit of the user's uncommitted changes, from which the dispatch's branch starts."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from outpost_temporal.cli.checkout import Checkout
from outpost_temporal.cli.fast_forward import require_at_rest
from outpost_temporal.cli.flags import RequestFlags
from outpost_temporal.cli.terminal import say
from outpost_temporal.domain.calls import Location
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.request import default_branch
from outpost_temporal.workspace.git import git
from outpost_temporal.workspace.naming import naming

SUBJECT = "Add the changes that were uncommitted when the dispatch began"


async def take_along(request: RequestFlags, location: Location, copies: tuple[str, ...]) -> str | None:
    """The commit to start from, or None if nothing is uncommitted. The checkout and its index are only read."""
    checkout = await Checkout.current()
    if checkout is None or not checkout.is_folder_of(location):
        raise OutpostError(
            "configuration",
            "--with-changes needs a repository whose `path` on the worker is this checkout. "
            "Commit and push the changes, and give --base.",
        )
    branch = request.branch or (request.id and default_branch(request.id))
    if branch and await checkout.tip(branch):
        raise OutpostError(
            "configuration",
            f"Branch {branch} exists, and --with-changes starts a new one. Give another --branch.",
        )
    if await checkout.git("ls-files", "--unmerged"):
        await require_at_rest(checkout)
    if (head := await checkout.resolve("HEAD")) is None:
        raise OutpostError("configuration", f"{checkout.path} has no commit yet. Make one.")
    tree = await _tree_of_files(checkout, copies)
    if tree == await checkout.git("rev-parse", f"{head}^{{tree}}"):
        return None
    # With HEAD's date, the same changes make the same commit, as an idempotency key needs.
    date = await checkout.git("rev-list", "-1", "--no-commit-header", "--format=%cI", head)
    environment = await checkout.identity() | {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
    commit = await git(checkout.path, "commit-tree", "-p", head, "-m", SUBJECT, tree, environment=environment)
    summary = (await checkout.git("diff-tree", "-r", "--shortstat", head, commit)).strip()
    say(f"Taking your uncommitted changes along: {summary}")
    return commit


async def _tree_of_files(checkout: Checkout, copies: tuple[str, ...]) -> str:
    others = await checkout.paths("ls-files", "--others", "--exclude-standard")
    nested = [path.removesuffix("/") for path in others if path.endswith("/")]
    status = await checkout.paths("--no-optional-locks", "status", "--porcelain=v2", "--no-renames", "-uno")
    fields = [entry.split(" ", 8) for entry in status]
    submodules = [each[8] for each in fields if each[2][0] == "S" and each[2][2:] != ".."]
    for warning in naming("Changes inside these other repositories are left out", [*nested, *submodules]):
        say(warning, "yellow")
    # What `copy` names is never committed, even if no rule ignores it.
    private = [path for path in others if any(Path(path).is_relative_to(copy) for copy in copies)]
    with tempfile.TemporaryDirectory(prefix="outpost-changes-") as folder:
        index, pathspecs = Path(folder, "index"), Path(folder, "pathspecs")
        with suppress(FileNotFoundError):
            shutil.copy2(await checkout.git_path("index"), index)
        left_out = [f":(exclude,literal){path}" for path in (*nested, *private)]
        pathspecs.write_bytes(os.fsencode("\0".join([".", *left_out])))
        environment = {"GIT_INDEX_FILE": str(index)}
        settings = {"core.splitIndex": "false", "core.safecrlf": "false"}
        adding = ("add", "--all", f"--pathspec-from-file={pathspecs}", "--pathspec-file-nul")
        await git(checkout.path, *adding, environment=environment, settings=settings)
        return await git(checkout.path, "write-tree", environment=environment, settings=settings)


async def require_committed(checkout: Checkout, tip: str, remedy: str) -> None:
    """Raise if the branch begins with changes of the user's that are still uncommitted here."""
    commits = await checkout.git("rev-list", "--fixed-strings", f"--grep={SUBJECT}", f"HEAD..{tip}")
    if not commits:
        return
    status = await checkout.paths("--no-optional-locks", "status", "--porcelain", "--no-renames", "-uall")
    taken = await checkout.paths("diff-tree", "-r", "--name-only", "--no-commit-id", commits.split()[-1])
    if (paths := {entry[3:] for entry in status} & set(taken)) and not await checkout.has_merged(
        commits.split()[-1]
    ):
        raise OutpostError(
            "conflict",
            f"{naming('The branch begins with your changes to these files, which are still uncommitted', paths)[0]} "
            f"Nothing was changed.\n{remedy}",
        )
