"""Which agent and repository `run` and `start` mean."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import JsonValue

from outpost_temporal.cli.flags import AgentFlags, RequestFlags
from outpost_temporal.cli.place import current_repository
from outpost_temporal.config import Config
from outpost_temporal.config.agents import AgentTable, CliTable, LoopTable
from outpost_temporal.config.loop import usual_variable
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.text import slug
from outpost_temporal.domain.values import unknown
from outpost_temporal.harness.model_names import is_openai
from outpost_temporal.workspace.repository import Repository

ALL_TOOLS = ["files", "search", "edit", "git", "shell", "plan"]
DEFAULT_MODELS = {"anthropic": "claude-sonnet-5-5", "openai-responses": "gpt-5.5"}
CHECK_ROUNDS = 3


@dataclass(frozen=True)
class Choice:
    """A name without its table is one that the worker is expected to have."""

    agent: str | None = None
    repository: str | None = None
    agent_table: AgentTable | None = None
    repository_table: Repository | None = None
    overrides: Mapping[str, JsonValue] = field(default_factory=dict)
    """What flags changed: keys of the agent's table, and the repository's `check`."""


async def choose_on_worker(config: Config, request: RequestFlags, flags: AgentFlags) -> Choice:
    """For a worker that runs elsewhere, with a config of its own."""
    if flags != AgentFlags():
        raise OutpostError(
            "configuration",
            "A Temporal address is set, so the worker's config decides the provider, model and key. "
            "Choose with --agent, or unset the address.",
        )
    return Choice(request.agent, request.repository or _name_of(await current_repository(), config))


async def choose_here(config: Config, request: RequestFlags, flags: AgentFlags) -> Choice:
    repository, repository_table = await _repository(config, request.repository)
    agent, agent_table = _agent(config, request.agent, flags)
    return _paid_here(config, Choice(agent, repository, agent_table, repository_table, _overrides(flags)))


def choose_again(config: Config, request: RequestFlags, earlier: Choice) -> Choice:
    """For a continuation: the earlier agent and repository, as the config has them now."""
    if request.repository not in (None, kept := earlier.repository):
        raise OutpostError(
            "configuration", f"A continuation keeps its repository, which is {kept}. Leave out --repository."
        )
    overrides = dict(earlier.overrides)
    check = overrides.pop("check", None)
    if table := config.agents.get(earlier.agent or ""):
        earlier = replace(earlier, agent_table=_table(_keys(table), overrides))
    repository = config.repositories.get(earlier.repository or "", earlier.repository_table)
    choice = _paid_here(config, replace(earlier, repository_table=repository))
    return with_check(choice, check) if isinstance(check, str) else choice


def with_check(choice: Choice, command: str) -> Choice:
    """Apply `--check`. The command goes to the embedded worker with the repository's table, and not in the request."""
    if not command.strip():
        raise OutpostError("configuration", '--check is empty. Give a command, such as "npm test".')
    if choice.repository_table is None:
        raise OutpostError(
            "configuration", "--check needs the repository's settings. Give the --config that has them."
        )
    table = choice.repository_table.model_copy(update={"check": command, "check_rounds": CHECK_ROUNDS})
    return replace(choice, repository_table=table, overrides={**choice.overrides, "check": command})


def _paid_here(config: Config, choice: Choice) -> Choice:
    for name in variables(config, choice):
        if not os.environ.get(name):
            of_repository = name in variables(config, replace(choice, agent_table=None))
            who = f"Repository {choice.repository}" if of_repository else f"Agent {choice.agent}"
            raise OutpostError("configuration", f"{who} needs {name}, which is not set. Export it.")
    return choice


def variables(config: Config, choice: Choice) -> list[str]:
    """The names of what the dispatch needs from this terminal."""
    repository = choice.repository_table
    names = [repository.token_env, *repository.setup_env] if repository else []
    if table := choice.agent_table:
        names += table.variables(config.folder, table.sandbox or config.sandbox)
    return [name for name in names if name]


def usual_provider() -> str | None:
    """The first provider whose key is set."""
    return next((name for name in DEFAULT_MODELS if os.environ.get(usual_variable(name, "API_KEY"))), None)


async def _repository(config: Config, name: str | None) -> tuple[str, Repository | None]:
    here = await current_repository()
    if config.repositories:
        for pattern, repository in config.repositories.items():
            if name and name not in config.repositories and (matched := repository.named(pattern, name)):
                return name, matched
        name = _pick("repository", name or _name_of(here, config), config.repositories)
        return name, config.repositories[name]
    if name:
        return name, None
    if here is None:
        raise OutpostError(
            "configuration", f"{Path.cwd()} is not in a git repository. Go to one, or give a --config."
        )
    return slug(here.name), Repository(path=here)


def _agent(config: Config, name: str | None, flags: AgentFlags) -> tuple[str, AgentTable | None]:
    given = _overrides(flags)
    if flags.cli and not name:
        keys = {}
    elif config.agents:
        name = _pick("agent", name, config.agents)
        keys = _keys(config.agents[name])
    elif name and not given:
        return name, None
    else:
        keys = _default_agent(flags)
    table = _table(keys, given)
    return name or slug(table.cli if isinstance(table, CliTable) else table.model), table


def _keys(table: AgentTable) -> dict[str, object]:
    return table.model_dump(exclude_unset=True, by_alias=True)


def _table(keys: Mapping[str, object], overrides: Mapping[str, JsonValue]) -> AgentTable:
    keys = {**keys, **overrides}
    if "cli" in keys and "provider" in keys:
        raise OutpostError(
            "configuration",
            "An agent is a CLI or has a provider, not both. Give --cli without --provider or --agent, or leave it out.",
        )
    if "cli" in keys:
        return parse(CliTable, keys, "agent")
    table = parse(LoopTable, keys, "agent")
    # The vendor's SDK would read this in the worker, which some other terminal may have started.
    if not (table.base_url or table.client) and (
        url := os.environ.get(usual_variable(table.provider, "BASE_URL"))
    ):
        return parse(LoopTable, {**keys, "base_url": url}, "agent")
    return table


def _overrides(flags: AgentFlags) -> dict[str, JsonValue]:
    if flags.keyless and flags.api_key_env:
        raise OutpostError("configuration", "Give --keyless or --api-key-env, not both.")
    keys: dict[str, JsonValue] = {
        "cli": flags.cli,
        "provider": flags.provider,
        "model": flags.model,
        "base_url": flags.base_url,
        "api_key_env": False if flags.keyless else flags.api_key_env,
    }
    return {key: value for key, value in keys.items() if value is not None}


def _default_agent(flags: AgentFlags) -> dict[str, object]:
    own_key = flags.keyless or flags.api_key_env
    if own_key and not flags.provider:
        raise OutpostError(
            "configuration", "Say which API the server speaks: --provider openai, for Ollama and vLLM too."
        )
    by_model = {"claude": "anthropic", "gpt": "openai-responses"}.get((flags.model or "").partition("-")[0])
    # Behind a --base-url, a model's name says nothing about the API.
    provider = flags.provider or (None if flags.base_url else by_model) or usual_provider()
    if provider is None:
        raise OutpostError(
            "configuration",
            "No API key is set. Export ANTHROPIC_API_KEY or OPENAI_API_KEY, "
            "or try `outpost-temporal demo`, which needs none.",
        )
    model = flags.model or DEFAULT_MODELS["anthropic" if provider == "anthropic" else "openai-responses"]
    if provider == "openai-responses" and not (flags.provider or is_openai(model)):
        provider = "openai"  # Another maker's model is behind a server that may have only chat completions.
    return {"provider": provider, "model": model, "tools": ALL_TOOLS}


def _name_of(path: Path | None, config: Config) -> str | None:
    return next((name for name, known in config.repositories.items() if path and known.path == path), None)


def _pick(what: str, name: str | None, known: Mapping[str, object]) -> str:
    if name is None and len(known) > 1:
        raise OutpostError("configuration", f"Give --{what}, as one of: {', '.join(sorted(known))}.")
    if name is not None and name not in known:
        raise OutpostError("configuration", f"--{what} names an {unknown(what, name, known)}")
    return name or next(iter(known))
