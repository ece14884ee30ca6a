"""The command. It exits with 1 after any breach, and then keeps the run's folder."""

import argparse
import asyncio
import functools
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.oracle.trial import Trial
from tests.rig import needs, release
from tests.rig.rig import Rig
from tests.rig.server import start_server


def _arguments():
    parser = argparse.ArgumentParser(
        prog="python -m tests.oracle", description="Judge how random work lands."
    )
    parser.add_argument("--sequences", type=int, default=2000)
    parser.add_argument(
        "--seed", type=int, default=1, help="of the first sequence; the others count up from it"
    )
    parser.add_argument("--at-once", type=int, default=4)
    parser.add_argument("--docker-every", type=int, default=4, help="0 keeps all sequences on the host")
    parser.add_argument("--release", action="store_true", help="judge release 0.1.0 instead")
    arguments = parser.parse_args()
    if min(arguments.sequences, arguments.at_once) < 1 or arguments.docker_every < 0:
        parser.error("--sequences and --at-once must be at least 1, and --docker-every at least 0")
    return arguments


async def _show_progress(trial):
    while True:
        await asyncio.sleep(30)
        breached = [verdict.seed for verdict in trial.verdicts if verdict.breaches]
        print(f"{len(trial.verdicts)} have ended. Seeds with a breach: {breached}", file=sys.stderr)


async def _main(arguments):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    folder, began = Path(tempfile.mkdtemp(prefix="oracle-")).resolve(), time.monotonic()
    print(f"What the agent does for each seed is logged in {folder}/notes", flush=True)
    async with await start_server() as server, Rig(server.client, folder, keep=False) as rig:
        spawn = functools.partial(release.spawn, rig) if arguments.release else None
        trial = Trial(rig, docker_every=arguments.docker_every, spawn=spawn)
        rig.callback(asyncio.create_task(_show_progress(trial)).cancel)
        try:
            await trial.run(range(arguments.seed, arguments.seed + arguments.sequences), arguments.at_once)
        finally:
            print(trial.report(), f"It took {time.monotonic() - began:.0f} s.", sep="\n", flush=True)
    if not trial.breaches:
        subprocess.run(["sh", "-c", 'chmod -R u+rwX "$0"; rm -rf "$0"', folder], check=True)
    return bool(trial.breaches)


arguments = _arguments()
wanted = {"temporal": True, "docker": arguments.docker_every, "release": arguments.release}
if reason := needs.missing([name for name, is_wanted in wanted.items() if is_wanted]):
    sys.exit(f"The oracle cannot run.\n{reason}\nThen start it with `make oracle`.")
sys.exit(asyncio.run(_main(arguments)))
