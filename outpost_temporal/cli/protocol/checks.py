"""The `protocol` and `version` checks of one CLI. Each returns what it found, or raises with the remedy."""

import re
import shlex
import uuid

from outpost_temporal.adapters.contract import Adapter, Turn
from outpost_temporal.cli.protocol.rehearsal import rehearse, replay
from outpost_temporal.cli.protocol.tested import Rehearsal, TestedCli
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import line
from outpost_temporal.sandbox.output import complete
from outpost_temporal.sandbox.process import Launch
from outpost_temporal.sandbox.processes import Processes


def binary_of(adapter: Adapter) -> str:
    return adapter.options.binary or adapter.request(Turn.sample()).executable


class CliChecks:
    """Run `protocol` first, since it decides what another version than the tested one means."""

    def __init__(self, adapter: Adapter, tested: TestedCli, processes: Processes, mask: Masker) -> None:
        self._adapter = adapter
        self._tested = tested
        self._processes = processes
        self._mask = mask
        self._binary = binary_of(adapter)
        self._is_understood: bool | None = None
        """Whether the adapter could read the installed CLI's rehearsal. None if there was none."""

    async def protocol(self, rehearsal: Rehearsal) -> str:
        """Replay the tested version's rehearsal, and then hold the same one with the installed CLI."""
        tested = self._tested
        if problem := replay(self._adapter, tested.recording()).problem():
            raise _failure(
                f"In the recording of {tested.name} {tested.version}, {problem}. Reinstall outpost-temporal."
            )
        rehearsed = await rehearse(self._adapter, rehearsal, self._processes)
        if rehearsed is None:
            return "the recording is understood; the CLI was not tried, as its sandbox cannot reach a scripted model"
        problem, unknown = rehearsed.reading.problem(), rehearsed.reading.unknown
        self._is_understood = problem is None
        news = f"Lines of an unknown type: {len(unknown)}, such as {line(unknown[0], 150)}" if unknown else ""
        if problem:
            sentences = (
                f"The protocol of {self._binary} may have changed: in a turn with a scripted model, {problem}.",
                rehearsed.ending,
                news and f"{news}.",
                f"{tested.remedy}, or upgrade outpost-temporal.",
            )
            raise _failure(" ".join(filter(None, sentences)))
        return ". ".join(
            filter(None, ("the recording and a turn with a scripted model are understood", news))
        )

    async def version(self) -> str:
        """Another version passes if its rehearsal did. With no rehearsal, only its last number may differ."""
        tested, installed = self._tested, await self._installed_version()
        if installed == tested.version:
            return f"{installed}, as tested"
        difference = f"{installed}, and the tested version is {tested.version}"
        if self._is_understood:
            return f"{difference}; its protocol passed"
        if self._is_understood is None and installed.split(".")[:2] == tested.version.split(".")[:2]:
            return f"{difference}; its protocol was not tried"
        raise _failure(f"{self._binary} is {difference}, so its protocol may differ. {tested.remedy}.")

    async def _installed_version(self) -> str:
        key, command = f"version-{uuid.uuid4().hex[:12]}", shlex.join([self._binary, "--version"])
        home = {self._adapter.home_variable: str(self._processes.root / "home")}
        done = await complete(self._processes[key], Launch(command, home, deadline_s=30), self._mask, 1000)
        found = re.search(r"\d+\.\d+\.\d+(-[\w.]*\w)?", done.stdout)
        if done.exit_code or not found:
            raise _failure(
                f"`{command}` gave no version: it exited with {done.exit_code}, and printed "
                f"{line(done.output, 300)!r}. {self._tested.remedy}, or correct `binary`."
            )
        return found[0]


def _failure(message: str) -> OutpostError:
    return OutpostError("configuration", message)
