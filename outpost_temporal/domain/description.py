"""A dispatch's result as Markdown for a forge.

What an agent or a command wrote goes in a code block. There it mentions nobody, closes no issue, loads no image,
and cannot pass for the facts around it.
"""

import textwrap
from typing import Any

from outpost_temporal.domain.result import Result
from outpost_temporal.domain.terminal_text import as_shown
from outpost_temporal.domain.text import code_block, code_span, cut, printable, well_formed
from outpost_temporal.domain.usage import Usage

_MAX_ANSWER = 12_000
_CHECK_LINES = 15
_WARNINGS = 10
_WIDTH = 110


def fenced(text: str, limit: int = _MAX_ANSWER) -> str:
    """`text` as a code block that nothing in it can end. Long lines are wrapped, since a forge would not."""
    lines = printable(well_formed(cut(text.strip("\n"), limit))).split("\n")
    wrapped = [textwrap.fill(each, _WIDTH, break_long_words=False, break_on_hyphens=False) for each in lines]
    return code_block("\n".join(wrapped), "text")


def is_good(result: Result[Any]) -> bool:
    """Whether the agent finished, and no check failed."""
    return result.outcome == "succeeded" and (result.check is None or result.check.passed)


def trouble(result: Result[Any]) -> list[str]:
    """The paragraphs that say why a dispatch did not finish. There are none if it did."""
    if result.outcome == "cancelled":
        return ["**The agent was cancelled before it finished.**"]
    if result.error:
        return [
            f"**The agent did not finish** ({code_span(result.error.code)}).",
            fenced(result.error.message, 2000),
        ]
    return []


def check_of(result: Result[Any]) -> list[str]:
    commit = f" on {result.head[:10]}" if result.head else ""
    if result.check is None:
        return [f"**Check:** none was run{commit}."]
    if result.check.passed:
        return [f"**Check:** passed{commit}."]
    end = "\n".join(as_shown(result.check.output).splitlines()[-_CHECK_LINES:])
    return [f"**Check: failed**{commit}, with exit code {result.check.exit_code}.", fenced(end, 3000)]


def cost_of(usage: Usage) -> str:
    bound = "" if usage.complete else "at least "
    dollars = "" if usage.usd is None else f"${usage.usd:.4f}, for "
    return f"**Cost:** {bound}{dollars}{usage.input:,} tokens in and {usage.output:,} out."


def warnings_of(result: Result[Any]) -> list[str]:
    shown = result.warnings[:_WARNINGS]
    more = [f"… and {len(result.warnings) - len(shown)} more"] if result.warnings[_WARNINGS:] else []
    return ["**Warnings:**", fenced("\n".join([*shown, *more]), 4000)] if shown else []


def describe(result: Result[Any], *, answer: str | None = None, usage: Usage | None = None) -> str:
    """A pull request's description: the answer, the check and the cost.

    After several dispatches, `result` is the latest, `answer` the first one's, and `usage` that of them all.
    """
    answer = result.text if answer is None else answer
    said = [f"Agent {code_span(result.agent or '')} says:", fenced(answer)] if answer.strip() else []
    facts = [*check_of(result), cost_of(usage or result.usage), *warnings_of(result)]
    return "\n\n".join([*trouble(result), *said, *facts])
