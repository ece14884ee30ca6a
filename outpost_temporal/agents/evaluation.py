"""An agent's evaluators: functions that may refuse a request."""

import asyncio

from outpost_temporal.agents.agent import Agent
from outpost_temporal.domain.calls import Evaluated, Opinion
from outpost_temporal.domain.request import Request
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import line
from outpost_temporal.harness.callbacks import invoke, name_of

_TIMEOUT_S = 60


async def evaluate(agent: Agent, request: Request, mask: Masker) -> Evaluated:
    """Up to the first refusal. An evaluator that raises, or takes over a minute, refuses."""
    opinions = []
    for evaluator in agent.evaluators:
        try:
            said = await asyncio.wait_for(invoke(evaluator, request), _TIMEOUT_S)
        except Exception as error:
            said = f"It raised {error!r}."
        refusal = (
            None if said is None or said is True else line(mask(str(said or "No reason was given.")), 1000)
        )
        opinions.append(Opinion(by=name_of(evaluator), refusal=refusal))
        if refusal:
            break
    return Evaluated(opinions=opinions)
