"""What workers and the fleet's gateway tell each other, in the shared store. No key is ever among it."""

import asyncio
import time
import uuid
from pathlib import Path

from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.domain.values import Value
from outpost_temporal.gateway.records import Grant
from outpost_temporal.gateway.spend import Entry, SpendRecord
from outpost_temporal.store.store import Store


class SharedDoor(Value):
    password_hash: str
    hosts: tuple[str, ...] | None
    """The egress list in force. None for a sandbox that has its own network, and gets no proxy."""


class SharedLog:
    """Lines in a store that cannot append. Each writer has a record of its own, and writes that whole each time."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self._folder = folder
        self._own = (
            f"{folder}/{time.time_ns()}-{uuid.uuid4().hex[:8]}"  # A listing has the oldest writer first.
        )
        self._lines = bytearray()
        self._sizes: dict[str, int] = {}
        self._turn = asyncio.Lock()

    def add(self, line: str) -> None:
        self._lines += f"{line}\n".encode()

    async def flush(self) -> None:
        async with self._turn:
            if len(data := bytes(self._lines)) > self._sizes.get(self._own, 0):
                await self._store.write(self._own, data)
                self._sizes[self._own] = len(data)

    async def read_new(self) -> dict[str, list[bytes]]:
        """By writer, the lines of others that this object has not returned before."""
        async with self._turn:
            grown = {
                entry.name: await self._store.read(entry.name) or b""
                for entry in await self._store.list(self._folder)
                if entry.name != self._own and entry.size > self._sizes.get(entry.name, 0)
            }
            new = {
                Path(name).name: data[self._sizes.get(name, 0) :].splitlines() for name, data in grown.items()
            }
            self._sizes |= {name: len(data) for name, data in grown.items()}
            return new


class SharedSpendRecord(SpendRecord):
    def __init__(self, log: SharedLog) -> None:
        super().__init__()
        self._log = log

    def append(self, entry: Entry) -> None:
        self._log.add(entry.model_dump_json(exclude_defaults=True))
        self._take(entry)

    async def flush(self) -> None:
        await self._log.flush()

    async def catch_up(self) -> None:
        for lines in (await self._log.read_new()).values():
            self._take_lines(lines)


class SharedRecords:
    """Those of one dispatch. A turn is known by its key."""

    def __init__(self, store: Store, dispatch: str) -> None:
        self._store = store
        self._folder = f"{dispatch}/gateway"

    async def grant(self, turn: int) -> Grant | None:
        data = await self._store.read(f"{self._folder}/grants/{turn}")
        return read_recorded(Grant, data) if data else None

    async def put_grant(self, turn: int, grant: Grant) -> None:
        await self._store.write(f"{self._folder}/grants/{turn}", grant.model_dump_json().encode())

    async def delete_grant(self, turn: int) -> None:
        await self._store.delete([f"{self._folder}/grants/{turn}"])

    async def delete_grants(self) -> None:
        await self._store.delete(entry.name for entry in await self._store.list(f"{self._folder}/grants"))

    def spend(self, turn: int) -> SharedSpendRecord:
        return SharedSpendRecord(SharedLog(self._store, f"{self._folder}/spend-{turn}"))

    async def door(self) -> SharedDoor | None:
        data = await self._store.read(f"{self._folder}/door")
        return read_recorded(SharedDoor, data) if data else None

    async def put_door(self, door: SharedDoor) -> None:
        await self._store.write(f"{self._folder}/door", door.model_dump_json().encode())

    async def delete_door(self) -> None:
        await self._store.delete([f"{self._folder}/door"])

    def refusals(self) -> SharedLog:
        return SharedLog(self._store, f"{self._folder}/refusals")
