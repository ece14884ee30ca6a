"""Deciding whether and how a request can run, before anything is allocated or anyone is asked."""

import asyncio
import shutil
from typing import NamedTuple

from outpost_temporal.adapters.contract import Adapter, Turn
from outpost_temporal.agents.agent import Agent
from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.agents.metering import plan_gateway
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.calls import MakePlan
from outpost_temporal.domain.errors import Code, OutpostError
from outpost_temporal.domain.plan import CliPlan, Entries, LoopPlan, Plan, Successor, grant
from outpost_temporal.domain.policy import Policy
from outpost_temporal.domain.request import Options
from outpost_temporal.host.continuation import branch_for, previous_of, unscreened_agents, with_handoff
from outpost_temporal.host.host import Host
from outpost_temporal.host.start import Starter
from outpost_temporal.sandbox.capabilities import gateway_address
from outpost_temporal.sandbox.protocol import RemoteSandbox, Sandbox
from outpost_temporal.schemas import schema_fault
from outpost_temporal.store.prune import note_lineage
from outpost_temporal.workspace.content import content_guards


async def make_plan(host: Host, call: MakePlan, name: str, *, searchable: bool) -> Plan:
    """Check a request against this worker's config, and decide all that the workflow needs to know."""
    catalog, options = host.catalog, call.options
    previous = await previous_of(host, options)
    implied = previous.entries if previous else options
    agent_name, agent = catalog.agent(options.agent or implied.agent)
    repository_name, repository = catalog.repository(options.repository or implied.repository)
    if problem := catalog.missing_variable(agent_name) or catalog.missing_token(repository, agent_name):
        raise OutpostError("configuration", problem)
    sandbox, engine = catalog.sandbox(agent_name), _checked_engine(catalog, agent_name, options)
    changes_agent = previous is not None and not (
        catalog.known_as(agent_name) == catalog.known_as(previous.entries.agent)
        and previous.is_resumable_by(engine)
    )
    if previous and not changes_agent:
        _check_can_continue(agent_name, engine, options)
    if options.response and (fault := await asyncio.to_thread(schema_fault, options.response.json_schema)):
        raise _refusal(f"Invalid request: response.schema is no valid JSON Schema: {fault}.")
    source = catalog.source(repository, host.settings.mirrors, agent_name)
    await source.verify()
    branch = branch_for(call, previous, name)
    if options.idempotency_key is None:  # A repeat would trip over the first one's branch, and needs none.
        await Starter(host.store, source, repository).choose(options, branch, previous)
    await note_lineage(host.store, name, previous)  # Now, so that `prune` spares it while this waits.
    guards = [*options.guards, *agent.guards, *repository.guards, *await content_guards(source, branch)]
    if previous:
        guards += [guard for guard in previous.guards if guard not in ("gateway", "egress", "remote")]
    budget = grant(options.budget, agent.budget, priced=agent.priced)
    through_gateway, warnings = await plan_gateway(agent, sandbox, catalog.environ(agent_name), budget)
    fallbacks = await _plan_fallbacks(catalog, agent_name, options, budget)
    unscreened = unscreened_agents(previous, changes_agent=changes_agent)
    if previous and changes_agent:
        former = catalog.known_as(previous.entries.agent)
        previous, losses = await with_handoff(host, name, previous)
        warnings += [
            f"The conversation of agent {former} does not carry over, so this one begins with a handoff."
        ]
        warnings += losses
    if changes_agent or unscreened:
        guards.append("handoff")
    if catalog.receiver(agent_name):
        guards.append("notify")
    if isinstance(sandbox, RemoteSandbox):
        guards.append("remote")
    if gateway_address(sandbox) and not host.store.shared:
        raise _refusal("A sandbox's gateway keeps allowances and spend in a shared store. Set `store`.")
    return Plan(
        agent=catalog.known_as(agent_name),
        repository=catalog.known_as(repository_name),
        entries=Entries(agent=agent_name, repository=repository_name),
        branch=branch,
        host=host.queue,
        engine=engine,
        previous=previous,
        budget=budget,
        ceiling=agent.budget,
        priced=agent.priced,
        policy=_policy(catalog, agent_name),
        evaluates=bool(agent.evaluators),
        searchable=searchable,
        checks=repository.check is not None,
        check_rounds=repository.check_rounds,
        heartbeat_timeout_s=host.settings.heartbeat_timeout_s,
        host_timeout_s=host.settings.host_timeout_s if host.store.shared else None,
        max_history_events=host.settings.max_history_events,
        guards=tuple(dict.fromkeys([*guards, *through_gateway, *fallbacks.guards])),
        warnings=(*warnings, *fallbacks.warnings),
        fallbacks=tuple(fallbacks.successors),
        fallback_on=agent.fallback_on if fallbacks.successors else (),
        unscreened=unscreened,
        unmetered="gateway" in fallbacks.guards and "gateway" not in through_gateway,
        queues=host.settings.capacity is not None,
        quiet_heartbeat_timeout_s=host.settings.quiet_heartbeat_timeout_s,
        announces_phases=True,
    )


class _Fallbacks(NamedTuple):
    successors: list[Successor]
    guards: list[str]
    """Theirs hold from the start, since the sandbox gets its way to the gateway as it is opened."""
    warnings: list[str]


async def _plan_fallbacks(catalog: Catalog, first: str, options: Options, budget: Budget) -> _Fallbacks:
    """The terms of all who may take over. One that could not serve this request is left out, with a warning."""
    planned = _Fallbacks([], [], [])
    for entry in catalog.successors(first):
        agent, name = catalog.agents[entry], catalog.known_as(entry)
        try:
            if problem := catalog.missing_variable(entry):
                raise _refusal(problem)
            engine, limited = _checked_engine(catalog, entry, options), budget.tightened(agent.budget)
            guards, warnings = await plan_gateway(
                agent, catalog.sandbox(entry), catalog.environ(entry), limited
            )
            successor = Successor(
                agent=name,
                entry=entry,
                engine=engine,
                ceiling=agent.budget,
                priced=agent.priced,
                policy=_policy(catalog, entry),
                evaluates=bool(agent.evaluators),
                unmetered="gateway" not in guards,
                fallback_on=agent.fallback_on,
                warnings=tuple(warnings),
            )
            successor.limit(budget)
        except OutpostError as error:
            planned.warnings.append(f"Agent {name} is no fallback for this dispatch. {error.message}")
        else:
            planned.successors.append(successor)
            planned.guards.extend(["fallback", *agent.guards, *guards])
    return planned


def _policy(catalog: Catalog, entry: str) -> Policy:
    return catalog.agents[entry].policy.model_copy(
        update={"requires_approval": catalog.requires_approval(entry)}
    )


def _checked_engine(catalog: Catalog, entry: str, options: Options) -> LoopPlan | CliPlan:
    """How the agent will run. Raises unless it can serve this request."""
    agent, sandbox, name = catalog.agents[entry], catalog.sandbox(entry), catalog.known_as(entry)
    if agent.policy.requires_idempotency_key and options.idempotency_key is None:
        raise _refusal(f"Agent {name} requires an idempotency_key. Give the request one.", "idempotency")
    engine = _engine(agent, sandbox)
    _check_abilities(name, engine, options)
    if isinstance(agent.harness, Adapter) and not sandbox.isolated:
        _check_binary(agent.harness, catalog.environ(entry).get("PATH"))
    return engine


def _engine(agent: Agent, sandbox: Sandbox) -> LoopPlan | CliPlan:
    harness = agent.harness
    if isinstance(harness, Adapter):
        return CliPlan(
            injects=sandbox.live_input and harness.has("live_input"),
            resumable=harness.resumable,
            forkable=harness.forkable,
            probes=harness.has("usage_command"),
            cli=harness.name,
        )
    return harness.plan


def _check_abilities(agent: str, engine: LoopPlan | CliPlan, options: Options) -> None:
    """Refuse a request that needs something which its agent cannot do."""
    if isinstance(engine, LoopPlan):
        return
    if options.steerable and not (engine.injects or engine.resumable):
        raise _refusal(
            f"Agent {agent} can neither take live input nor resume, so it cannot be steered. Use another."
        )
    response = options.response
    wants_repairs = response and response.repairs and "repairs" in response.model_fields_set
    if wants_repairs and not engine.resumable:
        raise _refusal(
            f"Agent {agent} cannot resume, so it cannot repair an answer. Leave response.repairs out."
        )


def _check_can_continue(agent: str, engine: LoopPlan | CliPlan, options: Options) -> None:
    if isinstance(engine, CliPlan) and not (engine.forkable if options.forks else engine.resumable):
        raise _refusal(f"Agent {agent} cannot {'fork' if options.forks else 'resume'}. Start a new dispatch.")


def _check_binary(adapter: Adapter, path: str | None) -> None:
    binary = adapter.options.binary or adapter.request(Turn.sample()).executable
    # A relative path is one in the workspace, which does not exist yet.
    if ("/" not in binary or binary.startswith("/")) and not shutil.which(binary, path=path):
        raise _refusal(
            f"The worker cannot find the program {binary}. Install it, or set the agent's `binary`."
        )


def _refusal(message: str, code: Code = "configuration") -> OutpostError:
    return OutpostError(code, message)
