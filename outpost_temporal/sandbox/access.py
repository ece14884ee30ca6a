"""How tools and hooks run commands and reach files in the sandbox."""

import asyncio
import itertools
import math
import re
import shlex
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from outpost_temporal.domain.errors import ToolError
from outpost_temporal.domain.masks import bytes_of, text_of
from outpost_temporal.domain.secrets import MASK, Masker
from outpost_temporal.domain.text import digest
from outpost_temporal.domain.write_back import keep_values
from outpost_temporal.files import write_atomically
from outpost_temporal.sandbox.output import Completed, complete, tail
from outpost_temporal.sandbox.process import STREAMS, Launch, Process, Shell, Stream
from outpost_temporal.sandbox.processes import Processes

MAX_FILE_BYTES = 16 * 2**20
MAX_OUTPUT_BYTES = 16 * 2**20
# Nobody is there to type. Git's editors are set as config, which a command's own choice still overrides.
_UNATTENDED = {
    "EDITOR": "true",
    "VISUAL": "true",
    "PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_CONFIG_COUNT": "2",
    "GIT_CONFIG_KEY_0": "core.editor",
    "GIT_CONFIG_VALUE_0": "true",
    "GIT_CONFIG_KEY_1": "sequence.editor",
    "GIT_CONFIG_VALUE_1": "true",
}


class SandboxAccess:
    """Commands and files in the workspace. Paths are relative to it, and cannot leave it."""

    def __init__(
        self,
        processes: Processes,
        key: str,
        environment: Callable[[], Mapping[str, str]],
        mask: Masker,
        deadline_s: float,
        shell: Shell = "sh",
    ) -> None:
        self._shell = shell
        self._processes = processes
        self._key = key
        self._environment = environment
        self.mask = mask
        self.deadline_s = deadline_s
        self._started: list[Process] = []
        self._commands: list[Process] = []
        self._stored_as: dict[str, str] = {}

    def note_stored(self, script: str, masked: str) -> None:
        """Name the process of `script` after its stored text. A retry then finds it, on a worker of any release."""
        self._stored_as[script] = masked

    async def run(self, command: str | Sequence[str], *, stdin: str | None = None) -> Completed:
        """Run a shell script, or a program with its arguments. The last 16 MiB of each stream are kept.

        When the tool call is retried, the same command is not run again: its process is picked up.
        """
        script = command if isinstance(command, str) else f"exec {shlex.join(command)}"
        self._commands.append(process := self._next_process(script))
        launch = Launch(
            script,
            self._environment(),
            None if stdin is None else stdin.encode(),
            deadline_s=self.deadline_s,
        )
        return await complete(process, launch, self.mask, MAX_OUTPUT_BYTES)

    async def run_in_shell(self, command: str, timeout_s: float | None = None) -> Completed:
        """Like `run`, for a command that a model wrote: in the conversation's shell, with all output in `stdout`."""
        self._commands.append(process := self._next_process(command))
        launch = replace(self._in_shell(command), deadline_s=min(self.deadline_s, timeout_s or math.inf))
        return await complete(process, launch, self.mask, MAX_OUTPUT_BYTES)

    async def start_job(self, name: str, command: str) -> None:
        """Start a command that runs on after this call, until it is stopped or the dispatch ends."""
        await self.job(name).start(replace(self._in_shell(command), background=True))

    def job(self, name: str) -> Process:
        return self._processes[f"job-{name}"]

    def _in_shell(self, command: str) -> Launch:
        return Launch(command, {**_UNATTENDED, **self._environment()}, shell=self._shell)

    async def keep_result(self, name: str, text: str) -> str:
        """Put a result that is too long for the model where `read` and commands find it, and return its path."""
        file = f"result-{digest(name)[:10]}.txt"
        await asyncio.to_thread(self._processes.publish, file, text.encode())
        return str(self._processes.root / "control" / file)

    def is_kept_result(self, path: str) -> bool:
        folder, _, file = path.rpartition("/")
        is_result = re.fullmatch(r"result-[0-9a-f]{10}\.txt", file) is not None
        return is_result and folder == str(self._processes.root / "control")

    @property
    def _is_apart(self) -> bool:
        """Whether the worker must not, or cannot, open the workspace's files itself."""
        return self._processes.sandbox.isolated or self._processes.remote is not None

    async def read(self, path: str) -> bytes:
        """The content of a regular file, up to 16 MiB."""
        if self.is_kept_result(path):
            try:
                return await asyncio.to_thread(
                    (self._processes.site.control / PurePosixPath(path).name).read_bytes
                )
            except FileNotFoundError:
                raise ToolError(f"{path} was kept in an earlier sandbox. Make the call again.") from None
        if self._is_apart:
            tests = '[ -e "$1" ] || fail No such file; [ -f "$1" ] || fail It is not a file'
            process = await self._on_file(path, f'{tests}; head -c {MAX_FILE_BYTES + 1} <"$1"')
            if process.size("out") > MAX_FILE_BYTES:
                raise ToolError(f"{path} is over 16 MiB.")
            return await asyncio.to_thread(process.read, "out", 0, MAX_FILE_BYTES)

        def read() -> bytes:
            file = self._locate(path)
            status = file.stat()
            if not stat.S_ISREG(status.st_mode):
                raise ToolError(f"{path} is not a file.")
            if status.st_size > MAX_FILE_BYTES:
                raise ToolError(f"{path} is over 16 MiB.")
            return file.read_bytes()

        try:
            return await asyncio.to_thread(read)
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            raise ToolError(f"{path}: {error.strerror}.") from None

    async def write(self, path: str, data: bytes) -> None:
        """Create or replace a file, with the folders above it. A mask that would replace its value keeps the value."""
        if b"[secret " in data and await self._is_file(path):
            old = text_of(await self.read(path))
            data = bytes_of(await asyncio.to_thread(keep_values, old, text_of(data), self.mask))
        if self._is_apart:
            await self._on_file(
                path, '[ ! -p "$1" ] || fail It is not a file; mkdir -p "${1%/*}" && cat >"$1"', data
            )
            return

        def write() -> None:
            file = self._locate(path)
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, data, mode=stat.S_IMODE(file.stat().st_mode) if file.exists() else 0o644)

        try:
            await asyncio.to_thread(write)
        except (IsADirectoryError, NotADirectoryError, FileExistsError, PermissionError) as error:
            raise ToolError(f"{path}: {error.strerror}.") from None

    async def _is_file(self, path: str) -> bool:
        stamps = await self._processes.disk.stamps([self.relative(path)])
        return any(stat.S_ISREG(mode) for mode, *_ in stamps.values())

    async def catch_up(self, mentioning: str = "") -> None:
        """Learn what has changed in a remote sandbox, for `job`, and for `relative` of the paths in `mentioning`."""
        await self._processes.sync()
        await self._processes.disk.survey(names=MASK.search(mentioning) is not None)

    def relative(self, path: str) -> str:
        """`path` relative to the workspace, with symlinks resolved. Raises `ToolError` if it leads outside.

        A listing shows names masked, so a name with a mask means the existing one that reads the same.
        """
        if not MASK.search(path):
            return self._resolve(path)
        known = PurePosixPath()
        for part in PurePosixPath(path).parts:
            spellings = (known / name for name in self._spellings(part))
            known = next(filter(self._exists, spellings), known / part)
        return self._resolve(str(known))

    def _spellings(self, name: str) -> Iterator[str]:
        pieces = [
            [f"[secret {piece}]", *self.mask.forms_of(piece)] if number % 2 else [piece]
            for number, piece in enumerate(MASK.split(name))
        ]
        return map("".join, itertools.islice(itertools.product(*pieces), 1000))

    def _exists(self, path: PurePosixPath) -> bool:
        try:
            return self._processes.disk.exists(self._resolve(str(path)))
        except ToolError:
            return False

    def _resolve(self, path: str) -> str:
        workspace = self._processes.root / "workspace"
        real = None if "\0" in path else self._processes.disk.resolve(workspace / path)
        if real is None or not real.is_relative_to(workspace):
            raise ToolError(f"{path} is outside the workspace. Use a path inside it, relative to its top.")
        if ".git" in (part.lower() for part in real.relative_to(workspace).parts):
            raise ToolError(f"{path} belongs to git itself.")
        return real.relative_to(workspace).as_posix()

    def streams(self) -> list[tuple[Process, Stream]]:
        return [(process, stream) for process in self._commands for stream in STREAMS]

    async def stop(self) -> str:
        """End the commands of this call that still run, and return the last that they printed."""
        running = [process for process in self._started if not process.exit]
        await asyncio.gather(*(process.stop("deadline") for process in running))
        return "".join(tail(process, stream, 20_000, self.mask) for process in running for stream in STREAMS)

    def discard(self) -> None:
        """Delete the raw output of this call's commands, which may hold secrets."""
        for process in self._started:
            process.discard()

    def _next_process(self, script: str) -> Process:
        name = digest(str(len(self._started)), self._stored_as.get(script, script))[:8]
        self._started.append(self._processes[f"{self._key}-{name}"])
        return self._started[-1]

    async def _on_file(self, path: str, script: str, stdin: bytes | None = None) -> Process:
        """Run a script on a file, inside the sandbox.

        If the worker opened the file itself, the agent could swap in a symlink to one of the host's files.
        """
        script = (
            f'fail() {{ echo "$*" >&2; exit 1; }}; set -- {shlex.quote(f"./{self.relative(path)}")}; {script}'
        )
        process = self._next_process(script)
        done = await complete(
            process, Launch(script, stdin=stdin, deadline_s=self.deadline_s), self.mask, 1000
        )
        if done.exit_code:
            raise ToolError(
                f"{path}: {done.stderr.strip().rpartition(': ')[2] or 'The sandbox was interrupted'}."
            )
        return process

    def _locate(self, path: str) -> Path:
        return self._processes.site.workspace / self.relative(path)
