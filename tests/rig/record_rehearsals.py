"""Records what `doctor` replays, from the CLIs that `make agents` installs. Run it when their versions change:

tests/loopback-only .venv/bin/python -m tests.rig.record_rehearsals
"""

import asyncio
import socket
import tempfile
from pathlib import Path

from outpost_temporal.adapters.builtin import BUILTIN
from outpost_temporal.cli import protocol
from outpost_temporal.cli.protocol.rehearsal import rehearse
from outpost_temporal.cli.protocol.tested import TESTED
from outpost_temporal.sandbox.host import HostSandbox
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.sandbox.protocol import Site
from tests.rig.clis import modules


async def record(cli):
    with tempfile.TemporaryDirectory() as folder:
        processes = Processes(HostSandbox(), Site("recording", Path(folder)), orphan_s=60)
        await processes.install()
        adapter = BUILTIN[cli.name](binary=str(modules() / ".bin" / cli.name))
        rehearsed = await rehearse(adapter, cli.rehearsal, processes)
    assert rehearsed.reading.problem() is None, (rehearsed.reading.problem(), rehearsed.ending)
    text = "".join(f"{line}\n" for line in rehearsed.reading.lines)
    text = text.replace(folder, "").replace(f'"{socket.gethostname()}"', '"host"')
    (Path(protocol.__file__).with_name("recordings") / f"{cli.name}.jsonl").write_text(text)


if __name__ == "__main__":
    for cli in TESTED.values():
        if cli.rehearsal:
            asyncio.run(record(cli))
