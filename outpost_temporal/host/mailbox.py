"""Word from the workflow to a running turn. It is kept in files, since the follower may be in another process."""

import asyncio
from contextlib import suppress
from pathlib import Path

from outpost_temporal.domain.calls import Tell
from outpost_temporal.files import write_atomically


class Mailbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.news = asyncio.Event()
        """Set for a follower in this process, which then need not wait for its next look."""

    async def post(self, letter: Tell) -> None:
        path, data = self._path(letter.key, letter.number), letter.model_dump_json().encode()
        await asyncio.to_thread(write_atomically, path, data, durable=True, replace=False)
        self.news.set()

    def letter(self, key: int, number: int) -> Tell | None:
        with suppress(FileNotFoundError):
            return Tell.model_validate_json(self._path(key, number).read_bytes())
        return None

    def _path(self, key: int, number: int) -> Path:
        return self._folder / f"{key}.letter-{number}"
