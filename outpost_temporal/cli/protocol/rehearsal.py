"""Running an installed CLI for one turn against the scripted model, in its agent's sandbox.

It costs nothing: the CLI gets a dummy key, an empty private home, and none of the agent's `args` or variables.
"""

import dataclasses
import shlex
import uuid
from functools import partial
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from outpost_temporal.adapters.contract import Adapter, Turn
from outpost_temporal.cli.protocol.reading import Reading, scripted_reply
from outpost_temporal.cli.protocol.route import route_to
from outpost_temporal.cli.protocol.tested import Rehearsal
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import line
from outpost_temporal.lines import Lines
from outpost_temporal.network import Proxies
from outpost_temporal.sandbox.output import tail
from outpost_temporal.sandbox.process import Launch, Process
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.testing.server import ScriptedModel

_KEY = "dummy-key-for-a-rehearsal"
_DEADLINE_S = 60
_MAX_OUTPUT_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class Rehearsed:
    reading: Reading
    ending: str
    """How the process ended, with the last of its stderr. Empty if it was stopped because the turn was over."""


def replay(adapter: Adapter, lines: list[str]) -> Reading:
    """Read a recorded rehearsal."""
    reading = Reading(adapter, dataclasses.replace(Turn.sample(), live=adapter.has("live_input")))
    for text in lines:
        reading.take(text)
    return reading


async def rehearse(configured: Adapter, rehearsal: Rehearsal, processes: Processes) -> Rehearsed | None:
    """None if this sandbox cannot hold a rehearsal."""
    if configured.has("live_input") and not processes.sandbox.live_input:
        return None
    with ScriptedModel(partial(scripted_reply, rehearsal), api_key=_KEY, keep=False) as model:
        async with route_to(model.url, processes) as url:
            if url is None:
                return None
            adapter = type(configured)(binary=configured.options.binary, base_url=url + rehearsal.url_path)
            return await _run(adapter.bind(Model(name=rehearsal.model)), processes, url)


async def _run(adapter: Adapter, processes: Processes, url: str) -> Rehearsed:
    process = processes[f"rehearsal-{uuid.uuid4().hex[:12]}"]
    turn = dataclasses.replace(
        Turn.sample(),
        workspace=str(processes.root / "workspace"),
        live=adapter.has("live_input"),
        isolated=processes.sandbox.isolated,
        auth="api_key",
        key=_KEY,
        trust_settings=False,
    )
    reading, launch = (
        Reading(adapter, turn),
        _launch(adapter, turn, processes.root / "home" / process.key, url),
    )
    if turn.live and launch.stdin:
        process.send("prompt", launch.stdin)
    try:
        await process.start(launch)
        await _follow(process, reading)
        return Rehearsed(reading, _ending(process))
    finally:
        await process.stop()


def _launch(adapter: Adapter, turn: Turn, home: PurePosixPath, url: str) -> Launch:
    command, script = adapter.request(turn), ["set -e", shlex.join(["mkdir", "-p", str(home)])]
    # With the scripted model as its proxy, a request for any other host is refused.
    environment = Proxies(urls={"http": url, "https": url}).variables(urlsplit(url).hostname or "")
    environment[adapter.home_variable] = str(home)
    if variable := adapter.key_variables.get("api_key"):
        environment[variable] = _KEY
    for name, text in adapter.home_files(turn).items():
        script.append(shlex.join(["mkdir", "-p", str((home / name).parent)]))
        script.append(f"printf %s {shlex.quote(text)} >{shlex.quote(str(home / name))}")
    script.append(shlex.join(["exec", adapter.options.binary or command.executable, *command.arguments]))
    return Launch(
        "; ".join(script),
        environment | dict(command.environment),
        stdin=command.stdin.encode(),
        live_input=turn.live,
        deadline_s=_DEADLINE_S,
        max_output_bytes=_MAX_OUTPUT_BYTES,
    )


async def _follow(process: Process, reading: Reading) -> None:
    """Read and answer until the turn is over, or the process has exited."""
    lines, offset = Lines(), 0

    def take(data: bytes) -> None:
        for text in lines.feed(data):
            for number, reply in enumerate(reading.take(text)):
                process.send(f"reply-{len(reading.lines)}-{number}", reply.encode())

    async for _ in process.follow():
        if data := process.read("out", offset, _MAX_OUTPUT_BYTES):
            offset += len(data)
            take(data)
        if reading.is_over:
            return
    take(process.read("out", offset, _MAX_OUTPUT_BYTES))
    take(b"")


def _ending(process: Process) -> str:
    if (exit := process.exit) is None:
        return ""
    how = f"exited with {exit.code}"
    if exit.reason:
        how = (
            f"was stopped after {_DEADLINE_S} s"
            if exit.reason == "deadline"
            else f"was stopped ({exit.reason})"
        )
    stderr = line(tail(process, "err", 400, Masker()), 500)
    return f"It {how}, and printed {stderr!r} to stderr." if stderr else f"It {how}."
