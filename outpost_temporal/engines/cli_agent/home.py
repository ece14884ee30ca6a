"""A CLI agent's private home: its credentials, its configuration, and its own transcript."""

import asyncio
import gzip
import io
import shlex
import tarfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.masks import Masks
from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.domain.text import cut, digest
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.sandbox.output import complete
from outpost_temporal.sandbox.process import Launch, Process
from outpost_temporal.store.store import lost

MAX_TRANSCRIPT_BYTES = 256 * 2**20


class Home:
    """Reads and writes the home folder through commands in the sandbox.

    That gives files the sandbox user's ownership, and a symlink there cannot lead the worker to the host's files.
    """

    def __init__(self, dispatch: LocalDispatch) -> None:
        self._dispatch = dispatch
        self.path = dispatch.processes.root / "home"

    async def install(self, files: Mapping[str, str]) -> None:
        """Write these files, by path. Their content travels in the environment, since it may hold keys."""
        script, environment = [], {}
        for number, (name, content) in enumerate(files.items()):
            path = _inside(name)
            file, folder = shlex.quote(f"./{path}"), shlex.quote(f"./{path.parent}")
            script.append(f'mkdir -p {folder}; printf %s "$FILE_{number}" >{file}.new; mv {file}.new {file}')
            environment[f"FILE_{number}"] = content
        if script:
            await self._run("; ".join(script), environment)

    async def remove(self, paths: Sequence[str]) -> None:
        if paths:
            await self._run(shlex.join(["rm", "-rf", *(f"./{_inside(path)}" for path in paths)]))

    async def capture(self, paths: Sequence[str], name: str) -> dict[str, bytes]:
        """Store the files under `paths`, masked, and return them."""
        present = "".join(
            f'[ ! -e {path} ] || set -- "$@" {path}; '
            for path in (shlex.quote(f"./{_inside(each)}") for each in paths)
        )
        process = await self._run(f'{present}[ $# = 0 ] || tar -cf - "$@"')

        def repack() -> tuple[dict[str, bytes], bytes]:
            if process.size("out") > MAX_TRANSCRIPT_BYTES:
                raise OutpostError("conversation", "The CLI's transcript is over 256 MiB.")
            files = {path: data for path, data, _ in _unpack(process.read("out", 0, MAX_TRANSCRIPT_BYTES))}
            process.discard()
            masked = {path: self._dispatch.records.masking.hide_file(data) for path, data in files.items()}
            return {path: data for path, (data, _) in masked.items()}, gzip.compress(_pack(masked), 3)

        files, archive = await asyncio.to_thread(repack)
        await self._dispatch.records.store.write(name, archive)
        await self._mark(name)
        return files

    async def restore(
        self, name: str, relocate: Callable[[Mapping[str, bytes]], Mapping[str, bytes]]
    ) -> None:
        """Bring back what `capture` stored, unmasked and passed through `relocate`, unless it came from this home."""
        if (self._dispatch.site.root / f"holds-{digest(name)}").exists():
            return
        if (archive := await self._dispatch.records.store.read(name)) is None:
            raise lost(name)

        def unmasked() -> bytes:
            masking, files = self._dispatch.records.masking, {}
            for path, data, comment in _unpack(gzip.decompress(archive)):
                masks = read_recorded(Masks, comment.encode()) if comment else None
                files[path] = masking.restore_file(data, masks)
            return _pack({path: (data, None) for path, data in relocate(files).items()})

        await self._run("tar -xmf -", stdin=await asyncio.to_thread(unmasked))
        await self._mark(name)

    async def _mark(self, name: str) -> None:
        await asyncio.to_thread((self._dispatch.site.root / f"holds-{digest(name)}").touch)

    async def _run(
        self, script: str, environment: Mapping[str, str] = {}, stdin: bytes | None = None
    ) -> Process:
        process = self._dispatch.processes[f"home-{uuid.uuid4().hex[:12]}"]
        script = f"set -e; umask 077; cd {shlex.quote(str(self.path))}; {script}"
        done = await complete(
            process, Launch(script, environment, stdin, deadline_s=300), self._dispatch.mask, 2000
        )
        if done.exit_code:
            raise OutpostError(
                "sandbox", f"The agent's private home could not be used: {cut(done.stderr, 2000)}"
            )
        return process


def _inside(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise OutpostError(
            "configuration", f"The adapter's path {name!r} must be relative, and inside the home."
        )
    return path


def _unpack(archive: bytes) -> Iterator[tuple[str, bytes, str | None]]:
    """The path, content and comment of each regular file."""
    if archive:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
            for member in tar:
                if member.isreg() and not member.issparse() and (file := tar.extractfile(member)):
                    yield str(_inside(member.name)), file.read(), member.pax_headers.get("comment")


def _pack(files: Mapping[str, tuple[bytes, Masks | None]]) -> bytes:
    """A file's masks go in its comment, which `tar` passes over. So 0.1.0 can still unpack the archive."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, (data, masks) in files.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(data), 0o600
            member.pax_headers = {"comment": masks.model_dump_json()} if masks else {}
            tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()
