"""Fetching a package with the worker's own npm, so that the user's registry, proxy and credentials apply."""

import asyncio
import os
import re
import shutil
import signal
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from outpost_temporal.adapters.contract import decode
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.text import line
from outpost_temporal.domain.waits import on_stall
from outpost_temporal.files import locked, remove_tree

_TIMEOUT_S = 900
_SHOWN_AFTER_S = 20
_RETRY_S = 5
_REFUSALS = ("E401", "E403", "E404", "ENEEDAUTH", "ETARGET", "ENOTCACHED")
"""npm's codes for a registry that will not give the package, however often it is asked."""
_OTHERWISE = "or put the CLI in the sandbox's image"


async def fetch_package(spec: str, cache: Path) -> Path:
    """The folder in `cache` that holds this package's files, readable by any user. It is fetched only once."""
    name = re.sub(r"[^\w.]+", "-", spec).strip("-")
    folder, drafts = cache / name, cache / f"{name}.drafts"
    cache.mkdir(exist_ok=True)
    with _shown_if_slow(f"The worker is fetching {spec} with npm."):
        async with locked(cache / f"{name}.lock"):
            if folder.exists():
                return folder
            drafts.mkdir(exist_ok=True)
            try:
                # A folder of its own, since the thread of a cancelled attempt may still be writing to another.
                draft = Path(tempfile.mkdtemp(dir=drafts))
                await asyncio.to_thread(_unpack, spec, await _pack(spec, draft), draft / "files")
                (draft / "files").rename(folder)
            finally:
                await remove_tree(drafts)
    return folder


@contextmanager
def _shown_if_slow(reason: str) -> Iterator[None]:
    """Have `status.waiting_for` give this reason, if the block takes long."""
    timer = asyncio.get_running_loop().call_later(_SHOWN_AFTER_S, on_stall.get(), reason)
    try:
        yield
    finally:
        timer.cancel()
        on_stall.get()(None)


async def _pack(spec: str, folder: Path) -> Path:
    """Download the package's archive into `folder`. npm checks it against the registry's hash."""
    if (npm := shutil.which("npm")) is None:
        raise OutpostError(
            "configuration",
            f"`bootstrap` fetches {spec} with npm, which is not on the worker's PATH. "
            f"Install npm on the worker, {_OTHERWISE}.",
        )
    # Without this, npm would obey the `.npmrc` of any project that the state folder is in.
    (folder / "package.json").write_text("{}")
    process = await asyncio.create_subprocess_exec(
        npm,
        # npm's own retries would hide the reason for a minute.
        *("pack", spec, "--json", "--ignore-scripts", "--fetch-retries=0", "--no-update-notifier"),
        f"--pack-destination={folder}",
        cwd=folder,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        stdout, stderr = await asyncio.wait_for(process.communicate(), _TIMEOUT_S)
    except TimeoutError:
        raise _unreachable(spec, f"it did not finish in {_TIMEOUT_S} s") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode == 0 and (archive := next(folder.glob("*.tgz"), None)):
        return archive
    raise _failure(spec, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def _failure(spec: str, stdout: str, stderr: str) -> OutpostError | Retry:
    match decode(stdout):
        case {"error": {"code": code, "summary": str(summary)}} if code in _REFUSALS:
            return OutpostError(
                "configuration",
                f"The worker's npm was refused {spec} ({code}: {line(summary, 400)}). "
                f"Check npm's registry and credentials on the worker, {_OTHERWISE}.",
            )
        case {"error": {"summary": str(summary)}}:
            return _unreachable(spec, line(summary, 400))
    return _unreachable(spec, line(stderr, 400) or "it wrote no archive")


def _unreachable(spec: str, cause: str) -> Retry:
    return Retry(
        f"The worker's npm could not fetch {spec} ({cause}). Check that `npm pack {spec}` works on the worker.",
        _RETRY_S,
    )


def _unpack(spec: str, archive: Path, target: Path) -> None:
    """Write the archive's plain files, less their top folder, as npm would. Links are left out, as npm does too."""
    target.mkdir()
    try:
        with tarfile.open(archive, "r:gz") as tar:
            for member in tar:
                path = PurePosixPath(member.name)
                if path.is_absolute() or ".." in path.parts:
                    raise tarfile.TarError(f"it has the path {line(member.name, 200)}")
                if member.isfile() and len(path.parts) > 1:
                    _write(tar, member, target.joinpath(*path.parts[1:]))
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise OutpostError(
            "configuration",
            f"The package {spec} cannot be unpacked: {error}. Check npm's registry on the worker, {_OTHERWISE}.",
        ) from None
    for folder, _, _ in os.walk(target):
        os.chmod(folder, 0o755)


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if source := tar.extractfile(member):
            shutil.copyfileobj(source, file, 2**20)
        os.fchmod(file.fileno(), 0o755 if member.mode & 0o111 else 0o644)
        file.flush()
        os.fsync(file.fileno())  # The cache is trusted from then on, after a power cut too.
