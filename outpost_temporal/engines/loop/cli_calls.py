"""Turning a model's call of a `CliTool` into a request that the workflow can admit and run."""

import stat
from collections.abc import Mapping
from typing import Any

from outpost_temporal.adapters.contract import Adapter
from outpost_temporal.agents.cli_tool import CliTool
from outpost_temporal.agents.evaluation import evaluate
from outpost_temporal.domain import events
from outpost_temporal.domain.admission import Admission
from outpost_temporal.domain.approvals import Approval
from outpost_temporal.domain.calls import AsTool, CliCall
from outpost_temporal.domain.errors import OutpostError, ToolError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.request import Request
from outpost_temporal.domain.text import digest
from outpost_temporal.engines.loop.scope import Scope
from outpost_temporal.sandbox.access import SandboxAccess


async def prepare_cli_call(
    scope: Scope,
    tool: CliTool,
    inputs: Mapping[str, Any],
    key: str,
    approval: Approval,
    sandbox: SandboxAccess,
) -> CliCall:
    """Check the input and run the tool's evaluators. Raises `ToolError` if the call is refused."""
    dispatch, agent, plan = scope.dispatch, tool.agent, scope.dispatch.manifest.plan
    cwd, name = sandbox.relative(inputs["cwd"]), "/".join([plan.agent, *scope.path, tool.name])
    if cwd != "." and not any(
        stat.S_ISDIR(mode) for mode, *_ in (await dispatch.processes.disk.stamps([cwd])).values()
    ):
        raise ToolError(f"{cwd} is not a folder.")
    asked = {
        "brief": inputs["prompt"],
        "agent": name[-250:],
        "repository": plan.repository,
        "metadata": dispatch.manifest.options.metadata,
    }
    try:
        request = parse(Request, asked, "prompt")
    except OutpostError as error:
        raise ToolError(error.message) from None
    for number, opinion in enumerate((await evaluate(agent, request, dispatch.mask)).opinions):
        verdict = "denied" if opinion.refusal else "allowed"
        decided = events.Decided(
            policy="evaluator",
            subject=approval.summary,
            decision=verdict,
            by=opinion.by,
            reason=opinion.refusal,
        )
        await scope.journal(f"{key}-evaluated", [decided], first=number)
        if opinion.refusal:
            raise ToolError(f"Denied by {opinion.by}: {opinion.refusal}")
    await dispatch.records.keep_prompt(prompt := dispatch.records.ref(f"{key}.prompt"), inputs["prompt"])
    mask = dispatch.mask  # For all that follows, since it enters history.
    asks = agent.policy.requires_approval
    asks = not dispatch.processes.sandbox.isolated if asks is None else asks
    start = approval.model_copy(
        update={"id": f"{approval.id}-start", "expires_in_s": agent.policy.approval_expires_s}
    )
    return CliCall(
        tool=AsTool(agent=list(scope.path), name=tool.name, cwd=mask(cwd)),
        prompt=prompt,
        probes=isinstance(agent.harness, Adapter) and agent.harness.has("usage_command"),
        admission=Admission(
            subject=approval.summary,
            policy=agent.policy,
            gate=name,
            key=f"tool\n{name}\n{mask(inputs['idempotency_key'])}" if "idempotency_key" in inputs else None,
            fingerprint=digest(plan.entries.repository, mask(cwd), mask(inputs["prompt"])),
            approval=start if asks else None,
            suffix=f"/{key}",
        ),
    )
