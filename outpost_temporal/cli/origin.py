"""From the user's checkout to its forge: the token, the base, and the first push of a branch."""

import asyncio
import os
from dataclasses import replace
from typing import Any

from outpost_temporal.cli.changes import require_committed
from outpost_temporal.cli.checkout import Checkout
from outpost_temporal.cli.choice import Choice, variables
from outpost_temporal.cli.terminal import say
from outpost_temporal.config import Config
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Result
from outpost_temporal.domain.secrets import is_placeholder, spellings
from outpost_temporal.forge.location import Location
from outpost_temporal.workspace.history import History
from outpost_temporal.workspace.leaks import leaks
from outpost_temporal.workspace.merged_trees import descends
from outpost_temporal.workspace.naming import naming
from outpost_temporal.workspace.remote import access_to
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.squashes import holds, left_behind

_USUAL_TOKENS = {"github": ("GITHUB_TOKEN", "GH_TOKEN"), "gitea": ("GITEA_TOKEN",)}


def with_forge_token(choice: Choice) -> Choice:
    """A repository that names no token gets the usual variable of its forge."""
    if (table := choice.repository_table) is None:
        return choice
    location = Location.of(_url(table), table.forge, table.api_url)
    if table.token_env:
        return choice
    usual = _USUAL_TOKENS[location.forge]
    if (name := next(filter(os.environ.get, usual), None)) is None:
        raise OutpostError(
            "configuration",
            f"A pull request needs a token for {location.api_url}. Export {usual[0]}. "
            f"If that is not {location.forge}, set the repository's `forge` in outpost.toml.",
        )
    return replace(choice, repository_table=table.model_copy(update={"token_env": name}))


async def pushed_base(checkout: Checkout) -> str | None:
    """The current branch, which a dispatch for a pull request takes as origin has it."""
    if (branch := await checkout.branch()) is None:
        return None
    if (pushed := await checkout.resolve(f"refs/remotes/origin/{branch}")) is None:
        raise OutpostError("configuration", f"Branch {branch} is not on origin. Push it, or give --base.")
    if not await descends(checkout, pushed, "HEAD"):
        say(f"{branch} has commits that are not on origin, which the agent will not see.", "yellow")
    return branch


async def base_of(checkout: Checkout, result: Result[Any]) -> str | None:
    """The current branch, if the dispatch began on a part of it that origin's default branch lacks."""
    branch, began_at = await checkout.branch(), result.base or ""
    if branch == result.branch or await descends(checkout, "refs/remotes/origin/HEAD", began_at):
        return None
    return branch if await descends(checkout, "HEAD", began_at) else None


async def fetch(checkout: Checkout, choice: Choice) -> None:
    await _users_git(checkout, choice, "fetch", "--quiet", "--no-tags", "origin")
    if not await checkout.resolve("refs/remotes/origin/HEAD"):  # Before git 2.48, only a clone sets it.
        await _users_git(checkout, choice, "remote", "set-head", "origin", "--auto")


async def require_mergeable(checkout: Checkout, result: Result[Any], base: str | None) -> None:
    """Raise if the base has the work already, or has such a part of it that a forge would merge the rest wrongly."""
    await checkout.fetch_commit(head := result.head or "")
    target = await checkout.resolve(f"refs/remotes/origin/{base or 'HEAD'}")
    where = base or "the default branch"
    if not (target and await checkout.resolve(head)):
        return
    tip = await checkout.tip(result.branch or "")
    latest = head if tip is None or await descends(checkout, head, tip) else tip
    if await holds(checkout, target, latest):
        raise OutpostError(
            "conflict", f"On origin, {where} already has that work. There is nothing to propose."
        )
    if paths := await left_behind(checkout, target, latest):
        what = (
            f"{where} has a squashed part of the branch, so a forge's merge would miss the later changes to"
        )
        remedy = "Use `merge` on a branch of your own, and propose that."
        raise OutpostError("conflict", f"On origin, {naming(what, paths)[0]} {remedy}")


async def push(checkout: Checkout, config: Config, choice: Choice, branch: str) -> None:
    """Push a local branch as the user would, hooks included, unless it holds what is private. Nothing is forced."""
    if (tip := await checkout.tip(branch)) is None:
        return  # The worker looks for the work on origin, and says so if it is not there.
    if await descends(checkout, f"refs/remotes/origin/{branch}", tip):
        return
    await _require_no_credential(checkout, tip, _credentials(config, choice))
    await require_committed(
        checkout, tip, "A pull request would publish them. Commit them if you mean it to."
    )
    new = await checkout.git("rev-list", "--count", tip, "--not", "--remotes=origin")
    say(f"Pushing {branch} to origin, with {new} new commit{'' if new == '1' else 's'}.")
    options = ("--quiet", "--no-follow-tags", "--recurse-submodules=check")
    await _users_git(checkout, choice, "push", *options, "origin", f"{tip}:refs/heads/{branch}")


def _url(table: Repository) -> str:
    if (remote := table.at_origin() if table.path else table) is None or remote.url is None:
        raise OutpostError("configuration", f"{table.path} has no remote `origin` with a URL. Add one.")
    return remote.url


def _credentials(config: Config, choice: Choice) -> list[str]:
    """The names of the repository's secrets, and of the keys of the agent and of those that may take over."""
    names = variables(config, replace(choice, agent_table=None))
    for table in filter(None, [choice.agent_table, *config.agents.values()]):
        keys = table.build(config.folder).credentials(table.sandbox or config.sandbox)
        names += [name for name in keys if not is_placeholder(os.environ.get(name, ""))]
    return names


async def _require_no_credential(checkout: Checkout, tip: str, names: list[str]) -> None:
    listing = (await checkout.git("rev-list", "--boundary", tip, "--not", "--remotes=origin")).split()
    origins = [commit[1:] for commit in listing if commit.startswith("-")]
    credentials = {
        name: forms for name in names if os.environ.get(name) and (forms := spellings(os.environ[name]))
    }
    found = await leaks(History(checkout, [tip], ["--remotes=origin"], origins), credentials)
    if reasons := [
        text for name, places in found.items() for text in naming(f"The work holds {name}, in", places)
    ]:
        raise OutpostError(
            "denied", f"{' '.join(reasons)} Nothing was pushed. Take it out of the branch's history."
        )


async def _users_git(checkout: Checkout, choice: Choice, *arguments: str) -> None:
    """It may ask for a passphrase, and prints to the terminal."""
    table = choice.repository_table or Repository(path=checkout.path)
    access = access_to(_url(table), os.environ.get(table.token_env or ""), checkout.path)
    process = await asyncio.create_subprocess_exec(
        "git", "-C", checkout.path, *arguments, env=os.environ | access, stdout=2
    )
    if await process.wait():
        raise OutpostError(
            "workspace", f"`git {arguments[0]}` failed, so no pull request was opened or followed. See above."
        )
