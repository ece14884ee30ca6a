"""The command. It exits with 1 after any breach, and then keeps the run's folder."""

import argparse
import asyncio
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.rig import needs
from tests.soak.checks import breaches
from tests.soak.report import figures
from tests.soak.soak import Soak


def _arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description="Run dispatches under chaos.")
    parser.add_argument("--dispatches", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1, help="fixes the jobs and the blows, not their timing")
    parser.add_argument("--at-once", type=int, default=12)
    parser.add_argument(
        "--hosts", type=int, choices=(1, 2), help="state folders; by default 1 for an odd seed"
    )
    arguments = parser.parse_args()
    if min(arguments.dispatches, arguments.at_once) < 1:
        parser.error("--dispatches and --at-once must be at least 1")
    arguments.hosts = arguments.hosts or 2 - arguments.seed % 2
    return arguments


async def _show_progress(soak):
    while True:
        await asyncio.sleep(30)
        print(f"{len(soak.ended)} of {len(soak.jobs)} have ended", file=sys.stderr)


async def _main(arguments):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    folder, began = Path(tempfile.mkdtemp(prefix="soak-")).resolve(), time.monotonic()
    print(f"Seed {arguments.seed}: two workers on {arguments.hosts} host(s), in {folder}", flush=True)
    async with Soak(folder, **vars(arguments)) as soak:
        soak.callback(asyncio.create_task(_show_progress(soak)).cancel)
        await soak.run()
        found = breaches(soak)
        print(figures(soak), *found, f"{len(found)} breaches in {time.monotonic() - began:.0f} s", sep="\n")
    if not found:
        shutil.rmtree(folder)
    return bool(found)


arguments = _arguments()
if reason := needs.missing(["temporal", "agents", "docker"]):
    sys.exit(f"The soak cannot run.\n{reason}\nThen start it with `make soak`.")
sys.exit(asyncio.run(_main(arguments)))
