"""Sending a remote sandbox what the worker has written and deleted in its own copy of the site."""

import shlex
import tarfile
import tempfile
import uuid
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.sandbox.remote.notes import Notes


class Changes:
    """An archive of the changed paths, and the script that applies it."""

    def __init__(self, site: Site, notes: Notes, paths: Collection[Path]) -> None:
        self._site = site
        self._drafts = f"control/.drafts-{uuid.uuid4().hex}"
        self._deleted: list[str] = []
        self._bells: set[str] = set()
        self._has_drafts = self._has_files = False
        self.archive = tempfile.SpooledTemporaryFile(2**20)  # noqa: SIM115
        if paths:
            with tarfile.open(fileobj=self.archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
                for path in sorted(paths):
                    self._add(tar, notes, path)
        if not self._has_files:
            self.archive.truncate(0)
        self.archive.seek(0)

    def _add(self, tar: tarfile.TarFile, notes: Notes, path: Path) -> None:
        site, name = self._site, str(path.relative_to(self._site.root))
        if not any(map(path.is_relative_to, (site.control, site.output, site.objects))):
            name = f"{self._drafts}/{notes.name_of(path)}"
        elif not path.exists():
            self._deleted.append(name)
        elif path.parent == site.control and path.is_file():
            # Running scripts read these, so each is moved into its place once it is whole.
            name = f"{self._drafts}/{path.name}"
            key, is_input, _ = path.name.partition(".in.")
            self._bells |= {f"output/{key}.bell"} if is_input else set()
        with suppress(FileNotFoundError):
            tar.add(path, name, filter=_readable)
            self._has_files = True
            self._has_drafts |= name.startswith(self._drafts)

    @property
    def script(self) -> str:
        steps = ["(umask 022 && tar -xpf -)"] if self._has_files else []
        if self._has_drafts:
            steps += [f"mv -f {self._drafts}/* control", f"rmdir {self._drafts}"]
        if self._deleted:
            steps.append(shlex.join(["rm", "-rf", *self._deleted]))
        # Opened for reading too, a FIFO does not wait for a reader.
        steps += [f"[ ! -p {bell} ] || echo 1<>{bell}" for bell in map(shlex.quote, self._bells)]
        return "".join(f"{step}\n" for step in steps)


def _readable(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """The sandbox's processes may have another user than the one who unpacks this."""
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    member.mode |= 0o755 if member.mode & 0o100 else 0o444
    return member
