"""Running an agent until its answer will do.

A typed answer that does not fit is sent back for repair. With `until`, the brief is run again until a marker appears.
"""

from contextlib import suppress

from outpost_temporal.domain.calls import Assess, Assessed
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.plan import LoopPlan
from outpost_temporal.domain.request import Response
from outpost_temporal.workflows.cli_agent import CliAgent
from outpost_temporal.workflows.context import AgentUnavailable, Context
from outpost_temporal.workflows.fallback import fall_back
from outpost_temporal.workflows.loop import Loop


async def run_passes(context: Context) -> None:
    state, options = context.state, context.state.options
    while True:
        await _answer(context)
        if options.response or options.until:
            call = Assess(key=state.counters.key, text=state.answer.text)
            assessed = await context.on_host(call, "Assess the answer")
            if options.response and assessed.repair:
                _ask_for_repair(context, options.response, assessed)
                continue
            state.answer.value, state.answer.marker = assessed.value, assessed.marker
        if state.answer.marker or state.counters.passes >= options.passes:
            return
        state.begin_pass()


async def _answer(context: Context) -> None:
    """Get an answer from the dispatch's agent, or from one that takes over from it."""
    state, succession = context.state, context.state.succession
    if context.plan.fallbacks:
        succession.unanswered = tuple(dict.fromkeys([*succession.unanswered, *state.conversation.prompts]))
    while True:
        if succession.outage:
            await fall_back(context, succession.outage)
        engine = context.plan.engine
        agent = Loop(context, engine) if isinstance(engine, LoopPlan) else CliAgent(context, engine)
        with suppress(AgentUnavailable):
            await agent.answer()
            succession.unanswered = ()
            return


def _ask_for_repair(context: Context, response: Response, assessed: Assessed) -> None:
    """Make the problem the agent's next prompt, or fail if it has had all its tries."""
    counters, conversation = context.state.counters, context.state.conversation
    assert assessed.repair is not None
    if counters.repairs >= response.repairs or not context.state.can_resume:
        cause = f"The answer does not fit the schema after {counters.repairs} repairs: {assessed.problem}."
        raise OutpostError("response", f"{cause} Allow more repairs, or simplify the schema.")
    counters.repairs += 1
    conversation.prompts = [assessed.repair]
