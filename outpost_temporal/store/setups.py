"""The archives of earlier setups that a state folder keeps. They are only stored and copied, never unpacked."""

import os
import shutil
import tempfile
import time
import uuid
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

MAX_SETUP_BYTES = 2 * 2**30
MAX_TOTAL_BYTES = 10 * 2**30

_ARCHIVE, _CHECKSUM, _USED = "files.tar", "checksum", "used"
_CHUNK_BYTES = 2**20
_ABANDONED_S = 3600


class NotKept(Exception):
    """A setup cannot be kept. The message gives the cause and the remedy."""


@dataclass(frozen=True)
class KeptSetup:
    """A folder with the archive and its checksum. It appears and disappears whole, by a rename."""

    folder: Path
    size: int
    made: float
    used: float

    @property
    def commit(self) -> str:
        """The one on which `setup` ran."""
        return self.folder.name.split("-")[1]

    @property
    def serves_descendants(self) -> bool:
        """Otherwise it is only for that very commit."""
        return self.folder.name.endswith("-onward")

    def lend(self, target: Path) -> bool:
        """Put the archive at `target`, where its removal here cannot affect it. False if it is gone or damaged."""
        target.unlink(missing_ok=True)
        with suppress(OSError):
            try:
                os.link(self.folder / _ARCHIVE, target)
            except OSError:
                shutil.copy(self.folder / _ARCHIVE, target)
            with target.open("rb") as file:
                checksum = 0
                while chunk := file.read(_CHUNK_BYTES):
                    checksum = zlib.crc32(chunk, checksum)
                if (self.folder / _CHECKSUM).read_bytes() == b"%d %d" % (file.tell(), checksum):
                    (self.folder / _USED).touch()
                    return True
        target.unlink(missing_ok=True)
        self.remove()
        return False

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.folder.rename(self.folder.with_name(f".trash-{uuid.uuid4().hex}")))


class Setups:
    """All methods block, and are safe beside other processes."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir.resolve() / "setups"

    def find(self, key: str = "*") -> list[KeptSetup]:
        """Those with this key, the latest first."""
        return sorted(self._entries(key), key=lambda entry: -entry.made)

    def _entries(self, key: str) -> Iterator[KeptSetup]:
        for folder in self._folder.glob(f"{key}-*-*"):
            if not folder.name.startswith("."):
                size, made, used = 0, 0.0, 0.0  # If a part is missing, it is the first to go.
                with suppress(OSError):
                    archive = (folder / _ARCHIVE).stat()
                    size, made, used = archive.st_size, archive.st_mtime, (folder / _USED).stat().st_mtime
                yield KeptSetup(folder, size, made, used)

    def keep(
        self,
        key: str,
        commit: str,
        archive: IO[bytes],
        secrets: Collection[tuple[str, bytes]],
        *,
        onward: bool,
    ) -> None:
        """Store a copy, unless it holds one of `secrets`, each a name and a value. Of two at once, the first stays."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=self._folder, prefix=".draft-"))
        try:
            with (draft / _ARCHIVE).open("wb") as copy:
                checksum = 0
                for chunk in _screened(archive, secrets):
                    checksum = zlib.crc32(chunk, checksum)
                    copy.write(chunk)
                (draft / _CHECKSUM).write_bytes(b"%d %d" % (copy.tell(), checksum))
            (draft / _ARCHIVE).chmod(0o644)  # The sandbox's user may not be the worker's.
            (draft / _USED).touch()
            with suppress(OSError):
                draft.rename(self._folder / f"{key}-{commit}-{'onward' if onward else 'only'}")
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        self._make_room()

    def _make_room(self) -> None:
        self.remove_leftovers()
        total = 0
        for entry in sorted(self.find(), key=lambda entry: -entry.used):
            if (total := total + entry.size) > MAX_TOTAL_BYTES:
                entry.remove()

    def remove_leftovers(self) -> None:
        """Delete what a process that died was writing or removing."""
        for folder in self._folder.glob(".*"):
            with suppress(FileNotFoundError):
                if time.time() - folder.stat().st_mtime > _ABANDONED_S:
                    shutil.rmtree(folder)


def require_small(size: int) -> None:
    if size > MAX_SETUP_BYTES:
        raise NotKept(f"It wrote over {MAX_SETUP_BYTES / 2**30:g} GiB. Move some of that into the image.")


def _screened(archive: IO[bytes], secrets: Collection[tuple[str, bytes]]) -> Iterator[bytes]:
    """The archive's chunks, each only after it has passed the checks."""
    overlap, tail, size = max((len(value) for _, value in secrets), default=1), b"", 0
    while chunk := archive.read(_CHUNK_BYTES):
        require_small(size := size + len(chunk))
        window = tail + chunk
        for name, value in secrets:
            if value in window:
                raise NotKept(f"Its files hold the value of {name}. Have `setup` remove that before it ends.")
        tail = window[-overlap:]
        yield chunk
