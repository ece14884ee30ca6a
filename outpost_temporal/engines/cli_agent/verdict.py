"""Whether a CLI's turn succeeded, failed, or was only interrupted."""

import signal
from dataclasses import dataclass
from datetime import UTC, datetime

from outpost_temporal.adapters.contract import Adapter
from outpost_temporal.adapters.tally import Tally
from outpost_temporal.domain.calls import Interruption
from outpost_temporal.domain.errors import Code, OutpostError
from outpost_temporal.domain.request import Options
from outpost_temporal.domain.result import Failure
from outpost_temporal.engines.cli_agent.metering import Metering
from outpost_temporal.host.answers import MAX_EMPTY_REPLIES
from outpost_temporal.sandbox.process import Exit


@dataclass(frozen=True)
class Verdict:
    failure: Failure | None = None
    interrupted: Interruption | None = None
    warnings: tuple[str, ...] = ()
    empty_turns: int = 0
    """How many turns in a row, with this one, have ended without an answer."""


def judge(
    adapter: Adapter,
    options: Options,
    tally: Tally,
    exit: Exit,
    stderr: str,
    fault: OutpostError | None,
    *,
    was_asking: bool = False,
) -> Verdict:
    """Decide how a turn ended, from its events and its process's exit. The first rule that applies wins."""
    if fault:
        return Verdict(Failure.of(fault))
    if was_asking and exit.reason not in (None, "failed", "output", "budget"):
        return Verdict(
            interrupted="lost"
        )  # A wait for a reply is no timeout, even if no worker saw it begin.
    if exit.reason == "background":  # It had answered. What it printed while it was stopped does not count.
        warning = (
            f"{adapter.name} had answered, but its background work went on for over "
            f"{adapter.options.background_wait_s:g} s and was stopped. To wait longer, raise `background_wait_s`."
        )
        return Verdict(warnings=(warning,))
    if tally.over_budget:
        return Verdict(interrupted="budget")
    if tally.failure:
        return _failed(adapter, tally, f"{adapter.name} failed: {tally.failure}", stderr)
    if tally.finished and exit.reason:
        return Verdict(
            warnings=(f"{adapter.name} had answered but not exited, and was stopped ({exit.reason}).",)
        )
    match exit.reason:
        case "deadline" | "idle":
            return Verdict(Failure(code="timeout", message=options.overdue(exit.reason)))
        case "output":
            return Verdict(
                Failure(code="process", message=f"{adapter.name} printed over 4 GiB. Have it print less.")
            )
        case "steer" | "budget":
            return Verdict(interrupted=exit.reason)
        case str():
            return Verdict(interrupted="lost")
    said = f" Its stderr ends: {stderr[-2000:].strip()}" if stderr.strip() else ""
    if exit.code in (126, 127) and not tally.active:
        remedy = "Install it where the agent runs, or set `binary`."
        return Verdict(
            Failure(code="configuration", message=f"{adapter.name} could not be started. {remedy}{said}")
        )
    if exit.code - 128 in set(signal.Signals):
        return _failed(
            adapter,
            tally,
            f"{adapter.name} was killed by {signal.Signals(exit.code - 128).name}.{said}",
            stderr,
        )
    if exit.code:
        return _failed(adapter, tally, f"{adapter.name} exited with {exit.code}.{said}", stderr)
    if adapter.requires_finished and not tally.finished:
        return _failed(adapter, tally, f"{adapter.name} exited without finishing its turn.{said}", stderr)
    return Verdict()


async def with_gateways_record(
    verdict: Verdict, metering: Metering, adapter: Adapter, tally: Tally
) -> Verdict:
    """Correct a verdict by what the gateway did. To the CLI, a spent budget looks like an empty account."""
    answered = tally.finished and tally.answered and not (verdict.failure or verdict.interrupted)
    if metering.record.over_budget and not answered:
        return Verdict(interrupted="budget")
    if (reset_at := metering.record.reset_at) and not answered:
        tally.reset_at = tally.reset_at or datetime.fromtimestamp(reset_at, UTC)
        if verdict.failure and verdict.failure.code == "quota":
            return verdict
        message = f"{adapter.name}'s provider takes no request until {tally.reset_at:%Y-%m-%d %H:%M} UTC."
        return Verdict(Failure(code="quota", message=message))
    if answered and metering.record.cut_off:  # The ACP agents report that as a turn like any other.
        message = (
            f"{adapter.name}'s last reply was cut off by a limit on tokens, or by a filter. "
            "Continue the dispatch, or use another model."
        )
        return Verdict(Failure(code="response", message=message))
    if answered and metering.record.was_ever_cut_off:
        warning = f"An earlier reply of {adapter.name}'s was cut off by a limit on tokens, or by a filter."
        return Verdict(warnings=(*verdict.warnings, warning))
    if not (verdict.failure and verdict.failure.code in ("process", "provider")):
        return verdict
    if await metering.was_interrupted():  # What the CLI took for its provider was the gateway.
        failure = verdict.failure.model_copy(update={"code": "process"})
        return Verdict(interrupted="lost") if adapter.resumable else Verdict(failure)
    if metering.record.provider_down:
        return Verdict(verdict.failure.model_copy(update={"code": "provider"}))
    return verdict


def without_answer(adapter: Adapter, before: int, *, may_resume: bool) -> Verdict:
    """The verdict on a turn that ended well but said nothing, after `before` others that did the same."""
    if may_resume and before + 1 < MAX_EMPTY_REPLIES:
        # The workflow of every release resumes the conversation of a lost process.
        return Verdict(interrupted="lost", empty_turns=before + 1)
    times = f" {before + 1} times in a row" if before else ""
    message = (
        f"{adapter.name} ended its turn without an answer{times}. Reword the brief, or use another model."
    )
    return Verdict(Failure(code="response", message=message))


def _failed(adapter: Adapter, tally: Tally, message: str, stderr: str) -> Verdict:
    """A failure, with the code that its evidence suggests.

    Only here is a quota notice looked at, since it means nothing in a turn that went on.
    """
    evidence = [tally.failure or "", *stderr.splitlines()[-100:]]
    code: Code = "process"
    if any(map(adapter.lost_conversation, evidence)):
        code, message = "conversation", f"{message} Start a new dispatch, with no continuation."
    elif tally.quota or any(map(adapter.quota, evidence)):
        code = "quota"
    elif tally.provider_down:
        code = "provider"
    return Verdict(Failure(code=code, message=message))
