"""Give each task to each agent of a config, and print passes, steps and dollars. This spends money."""

import argparse
import asyncio
import sys
from pathlib import Path

from benchmarks.live.tasks import TASKS, passes
from outpost_temporal import OutpostError, Usage
from outpost_temporal.cli.trials import trials
from outpost_temporal.config import load_config
from outpost_temporal.domain.text import line
from outpost_temporal.domain.values import unknown

TOKENS_A_TASK = 1_000_000
DEADLINE_S = 600


def chosen(what, words, known):
    names = words.replace(",", " ").split() or list(known)
    for name in names:
        if name not in known:
            raise OutpostError("configuration", f"There is an {unknown(what, name, known)}")
    if not names:
        raise OutpostError("configuration", f"The config has no {what}. Add one.")
    return names


async def attempt(scratch, config, agent, name):
    """A task passes only if its dispatch succeeded and its hidden check does."""
    repository = scratch.repositories[name]
    trial = await scratch.run(name, TASKS[name].brief, tokens=TOKENS_A_TASK, deadline_s=DEADLINE_S)
    result, sandbox = trial.result, config.agents[agent].sandbox or config.sandbox
    passed = not result.error and await passes(TASKS[name], repository, result.head or "HEAD", sandbox)
    verdict = (
        f"{result.error.code}: {line(result.error.message, 300)}" if result.error else "the check failed"
    )
    print(f"{agent}, {name}: {'passed' if passed else verdict} ({result.usage})", file=sys.stderr)
    return passed, trial


def row(agent, attempts):
    passed, done = sum(passed for passed, _ in attempts), [trial for _, trial in attempts]
    usage = sum((trial.result.usage for trial in done), Usage())
    steps = sum(trial.steps or 0 for trial in done) or "not reported"
    dollars = "no price" if usage.usd is None else f"{'' if usage.complete else 'at least '}${usage.usd:.4f}"
    calls = sum(trial.tool_calls for trial in done)
    return f"| {agent} | {passed} of {len(done)} | {steps} | {calls} | {usage.total:,} | {dollars} |"


async def main(options):
    config = load_config(options.config)
    agents, tasks = chosen("agent", options.agents, config.agents), chosen("task", options.tasks, TASKS)
    print("| Agent | Passes | Steps | Tool calls | Tokens | Dollars |\n|---|--:|--:|--:|--:|--:|", flush=True)
    for agent in agents:  # Each has repositories of its own, where it cannot see another's branches.
        async with trials(config, agent, {name: TASKS[name].files for name in tasks}) as scratch:
            print(row(agent, [await attempt(scratch, config, agent, name) for name in tasks]), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--agents", default="", help="Their names. By default, all.")
    parser.add_argument("--tasks", default="", help="Their names. By default, all.")
    try:
        asyncio.run(main(parser.parse_args()))
    except OutpostError as error:
        sys.exit(f"error: {error.message}")
