"""Deciding whether and how a request can run, before anything is allocated or anyone is asked."""

import asyncio
import shutil

from outpost_temporal.adapters.contract import Adapter, Turn
from outpost_temporal.agents.agent import Agent
from outpost_temporal.agents.metering import plan_gateway
from outpost_temporal.domain.calls import MakePlan
from outpost_temporal.domain.errors import Code, OutpostError
from outpost_temporal.domain.plan import CliPlan, Entries, LoopPlan, Plan, Previous, grant
from outpost_temporal.domain.request import Options
from outpost_temporal.host.continuation import branch_for, previous_of
from outpost_temporal.host.host import Host
from outpost_temporal.host.start import Starter
from outpost_temporal.sandbox.protocol import Sandbox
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
    if agent.policy.requires_idempotency_key and options.idempotency_key is None:
        raise _refusal(
            f"Agent {agent_name} requires an idempotency_key. Give the request one.", "idempotency"
        )
    sandbox = catalog.sandbox(agent_name)
    engine = _engine(agent, sandbox)
    _check_abilities(agent_name, engine, options, previous)
    if isinstance(agent.harness, Adapter) and not sandbox.isolated:
        _check_binary(agent.harness, catalog.environ(agent_name).get("PATH"))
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
        guards += [guard for guard in previous.guards if guard not in ("gateway", "egress")]
    budget = grant(options.budget, agent.budget, priced=agent.priced)
    through_gateway, warnings = await plan_gateway(agent, sandbox, catalog.environ(agent_name), budget)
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
        policy=agent.policy.model_copy(update={"requires_approval": catalog.requires_approval(agent_name)}),
        evaluates=bool(agent.evaluators),
        searchable=searchable,
        checks=repository.check is not None,
        check_rounds=repository.check_rounds,
        heartbeat_timeout_s=host.settings.heartbeat_timeout_s,
        host_timeout_s=host.settings.host_timeout_s if host.store.shared else None,
        max_history_events=host.settings.max_history_events,
        guards=tuple(dict.fromkeys([*guards, *through_gateway])),
        warnings=tuple(warnings),
    )


def _engine(agent: Agent, sandbox: Sandbox) -> LoopPlan | CliPlan:
    harness = agent.harness
    if isinstance(harness, Adapter):
        return CliPlan(
            injects=sandbox.live_input and harness.has("live_input"),
            resumable=harness.resumable,
            forkable=harness.forkable,
            probes=harness.has("usage_command"),
        )
    return harness.plan


def _check_abilities(
    agent: str, engine: LoopPlan | CliPlan, options: Options, previous: Previous | None
) -> None:
    """Refuse a request that needs something which its agent cannot do."""
    if previous and previous.engine != engine.kind:
        raise _refusal(f"Agent {agent} is now of another kind. Start a new dispatch.", "conversation")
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
    if previous and not (engine.forkable if options.forks else engine.resumable):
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
