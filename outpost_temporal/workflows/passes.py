"""From the brief to an answer that will do: repairs of a typed one, and passes until a marker."""

from outpost_temporal.domain.calls import Assess
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import LoopPlan
from outpost_temporal.workflows.cli_agent import Cli
from outpost_temporal.workflows.context import Context
from outpost_temporal.workflows.loop import Loop


async def converse(context: Context) -> None:
    state, engine, options = context.state, context.plan.engine, context.state.options
    agent = Loop(context, engine) if isinstance(engine, LoopPlan) else Cli(context, engine)
    while True:
        await agent.answer()
        if options.response or options.until:
            verdict = await context.on_host(Assess(key=state.key, text=state.text), "Assess the answer")
            if options.response and verdict.repair:
                if state.repairs >= options.response.repairs or not (engine.resumable and state.transcript):
                    cause = f"The answer does not fit the schema after {state.repairs} repairs: {verdict.problem}."
                    raise OutpostError("response", f"{cause} Allow more repairs, or simplify the schema.")
                state.repairs, state.prompts = state.repairs + 1, [verdict.repair]
                continue
            state.value, state.marker = verdict.value, verdict.marker
        if state.marker or state.passes >= options.passes:
            return
        state.begin_pass()
