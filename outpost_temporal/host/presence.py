"""Which worker processes are alive on a host. Each holds a lock of its own, which its death frees."""

import fcntl
import os
import uuid
from pathlib import Path
from typing import Self


class Presence:
    """This process's, while the block runs. A name is never used again, so one that is dead stays so."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.name = uuid.uuid4().hex[:8]

    def __enter__(self) -> Self:
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = self._folder / f".{self.name}"  # Until it is locked, others would take it for a dead one's.
        self._lock = draft.open("wb")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        draft.rename(self._folder / self.name)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def is_alive(self, name: str) -> bool:
        try:
            with (self._folder / name).open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return name == self.name  # Even if something has cleaned the folder.
        return False

    def forget_the_dead(self) -> bool:
        """Remove their locks. False if there was none."""
        dead = [
            name for name in os.listdir(self._folder) if not (name.startswith(".") or self.is_alive(name))
        ]
        for name in dead:
            (self._folder / name).unlink(missing_ok=True)
        return bool(dead)
