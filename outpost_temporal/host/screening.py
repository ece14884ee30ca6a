"""Deciding whether a dispatch's commits may leave: `protect`, and no credential in a push."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from outpost_temporal.agents.agent import Agent
from outpost_temporal.domain.errors import Retry
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.secrets import is_placeholder, spellings
from outpost_temporal.harness.harness import Harness
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.workspace.history import History
from outpost_temporal.workspace.leaks import Credentials, leaks
from outpost_temporal.workspace.mirror import Mirror
from outpost_temporal.workspace.naming import naming
from outpost_temporal.workspace.protection import protected_changes


def screened_mark(dispatch: LocalDispatch) -> Path:
    """The file whose presence means that the latest commits were free to be pushed."""
    return dispatch.site.root / "screened"


async def screen(dispatch: LocalDispatch, tips: Sequence[str]) -> Failure | None:
    """Why the commits that lead to `tips` must be held back, if they must."""
    manifest, source = dispatch.manifest, dispatch.source
    globs = manifest.repository.protect
    credentials: Credentials = {}
    screened_mark(dispatch).unlink(missing_ok=True)
    if isinstance(source, Mirror):
        try:
            credentials = _credentials(dispatch)
        except Retry:
            agents = ", ".join([manifest.plan.agent, *manifest.plan.unscreened])
            cause = f"this worker lacks agent {agents} or a secret, and cannot look for that in the work"
            return Failure(code="workspace", message=f"Nothing was pushed, since {cause}.")
    if not (globs or isinstance(source, Mirror)):
        return None
    history = await History.of(source, tips, manifest.base, continues=manifest.plan.previous is not None)
    reasons = []
    if globs:
        paths = await protected_changes(history, manifest.base.branch, globs)
        reasons += naming(
            "The work changes paths that the repository's `protect` covers", map(dispatch.mask, paths)
        )
    if isinstance(source, Mirror):
        for name, places in (await leaks(history, credentials)).items():
            reasons += naming(f"The work holds the value of {name}, in", set(map(dispatch.mask, places)))
        if not reasons:
            screened_mark(dispatch).touch()
    return Failure(code="denied", message=" ".join(reasons)) if reasons else None


def _credentials(dispatch: LocalDispatch) -> Credentials:
    """Raises `Retry` if the worker no longer has them all."""
    repository, sandbox, mask = dispatch.manifest.repository, dispatch.processes.sandbox, dispatch.mask
    setup = dispatch.config.setup_environment
    keys: set[str] = set()
    for agent in dispatch.config.authors:
        keys |= set(agent.credentials(sandbox)) - set(_passed_to_servers(agent))
    values = {name: [it for it in mask.values_of(name) if not is_placeholder(it)] for name in keys}
    own = [repository.token_env, *(setup.keys() & repository.setup_env)]
    values |= {name: mask.values_of(name) for name in own if name}
    return {
        name: {form for value in each for form in spellings(value)} for name, each in values.items() if each
    }


def _passed_to_servers(agent: Agent) -> Iterator[str]:
    """The `env` of its MCP servers. Like any `env`, it may hold mere settings."""
    if isinstance(agent.harness, Harness):
        for harness, _ in agent.harness.family(agent.model):
            for server in harness.mcp_servers.values():
                yield from (name for name in server.env if name != harness.provider.api_key_env)
