"""How long the installed command takes to show its help, and to get from nothing to a model request."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.bench import report
from outpost_temporal.testing import ScriptedModel
from tests.rig import release
from tests.rig.repo import Repo
from tests.rig.rig import DONE, MODEL
from tests.rig.terminal import Terminal

SAMPLES, RUN_SAMPLES = 10, 3
AGENTS = {"anthropic": (MODEL, ""), "openai": ("gpt-5.5", "/v1")}
"""A model and the path of the API, by provider."""


async def main():
    median = statistics.median(_help_s() for _ in range(SAMPLES))
    report(f"`outpost-temporal --help`, median of {SAMPLES}", median, "s", at_most=0.3)
    for provider in AGENTS:
        ours, released = [], []
        for _ in range(RUN_SAMPLES):
            ours.append(await _first_request_s(provider, released=False))
            released.append(await _first_request_s(provider, released=True))
        now, before = statistics.median(ours), statistics.median(released)
        report(f"`run` from nothing to the first request to {provider}, median of {RUN_SAMPLES}", now, "s")
        report("  Release 0.1.0's", before, "s")
        report("  Against 0.1.0", now / before, "times", at_most=0.5)


def _help_s():
    command = Path(sys.executable).with_name("outpost-temporal")
    began = time.monotonic()
    subprocess.run([command, "--help"], check=True, capture_output=True)
    return time.monotonic() - began


async def _first_request_s(provider, *, released):
    """With a new state folder, so no server or worker runs yet."""
    asked_at = []

    def script(_):
        asked_at.append(time.monotonic())
        return DONE

    with tempfile.TemporaryDirectory() as name, ScriptedModel(script) as model:
        folder, (model_name, path) = Path(name), AGENTS[provider]
        agent = ["--provider", provider, "--model", model_name, "--base-url", model.url + path, "--keyless"]
        async with Terminal(folder, Repo(folder / "shop").path, folder / "state") as terminal:
            command = release.command(terminal) if released else terminal
            began = time.monotonic()
            await command("run", "Fix the failing test.", "--yes", *agent)
    return asked_at[0] - began
