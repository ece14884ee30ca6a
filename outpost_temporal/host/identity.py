"""A host's name. It is kept in the state folder, so a restarted worker has the same, and a copy must not."""

import os
import uuid
from contextlib import suppress
from pathlib import Path

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.files import write_atomically
from outpost_temporal.store.store import Record, read_unflushed

PLACE = "host-place"

_MACHINE_ID = Path("/etc/machine-id")
_IN_A_CONTAINER = (Path("/.dockerenv"), Path("/run/.containerenv"))


class Place(Record):
    """Where a state folder was when a worker last started on it."""

    machine: str
    """Empty in a container, which has its image's, and on a system that has none."""
    hostname: str
    path: str
    inode: int

    def is_same_as(self, other: "Place") -> bool:
        """A renamed folder or machine keeps the inode. A backup that is restored in place keeps the names."""
        if self.machine and other.machine and self.machine != other.machine:
            return False
        return self.inode == other.inode or (self.hostname, self.path) == (other.hostname, other.path)


def host_id(state: Path) -> str:
    """The host's name in its task queue. Raises for a copy, since two hosts would then take each other's activities."""
    path, hostname = state / "host-id", os.uname().nodename
    known = read_unflushed(Place, state / PLACE) if path.exists() else None
    name = f"{hostname.partition('.')[0][:24]}-{uuid.uuid4().hex[:8]}"
    write_atomically(path, name.encode(), durable=True, replace=False)
    here = Place(machine=_machine(), hostname=hostname, path=str(state), inode=path.stat().st_ino)
    if known and not here.is_same_as(known):
        raise OutpostError(
            "configuration",
            f"The state folder {state} is a copy of {known.path} on {known.hostname}, and two workers cannot both "
            f"be that host. For a new host, set an empty state_dir. If the original will never be used again, "
            f"delete {state / PLACE}, and this one takes its place.",
        )
    if here != known:
        write_atomically(state / PLACE, here.model_dump_json().encode())
    return path.read_text().strip()


def _machine() -> str:
    if not ("KUBERNETES_SERVICE_HOST" in os.environ or any(mark.exists() for mark in _IN_A_CONTAINER)):
        with suppress(OSError):
            return _MACHINE_ID.read_text().strip()
    return ""
