"""Where a store's bytes are: a folder, or a bucket."""

import asyncio
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from outpost_temporal.domain.counters import STORE_ERRORS, count
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.text import line
from outpost_temporal.files import write_atomically


class Entry(NamedTuple):
    name: str
    size: int
    modified: datetime


class Backend(Protocol):
    """Each write is whole or not at all. An outage raises `Retry`."""

    async def read(self, name: str) -> bytes | None: ...

    async def write(self, name: str, data: bytes) -> None: ...

    async def entries(self, prefix: str) -> list[Entry]: ...

    async def delete(self, names: Sequence[str]) -> None: ...


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    async def read(self, name: str) -> bytes | None:
        path = self._path / name
        with self._reachable():
            return await asyncio.to_thread(path.read_bytes) if path.exists() else None

    async def write(self, name: str, data: bytes) -> None:
        def write() -> None:
            path = self._path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data, durable=True)

        with self._reachable():
            await asyncio.to_thread(write)

    async def entries(self, prefix: str) -> list[Entry]:
        with self._reachable():
            return await asyncio.to_thread(lambda: sorted(self._entries(self._path / prefix)))

    async def delete(self, names: Sequence[str]) -> None:
        def delete() -> None:
            for name in names:
                (self._path / name).unlink(missing_ok=True)
                for folder in Path(name).parents[:-1]:
                    with suppress(OSError):  # It holds more.
                        (self._path / folder).rmdir()

        with self._reachable():
            await asyncio.to_thread(delete)

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            count(STORE_ERRORS)
            raise Retry(f"The store in {self._path} cannot be used: {error.strerror}.") from None

    def _entries(self, path: Path) -> Iterable[Entry]:
        with suppress(FileNotFoundError):
            if path.is_dir():
                for name in os.listdir(path):
                    yield from self._entries(path / name)
            elif not path.name.startswith("."):  # A draft is not yet a record.
                status = path.stat()
                modified = datetime.fromtimestamp(status.st_mtime, UTC)
                yield Entry(str(path.relative_to(self._path)), status.st_size, modified)


_TIMEOUTS = {"read_timeout": "60s", "timeout": "1h"}
"""A bucket may be slow as long as it is not silent. By default, `obstore` gives a whole request 30 s."""
_CLIENT_OPTIONS = """
    allow_http allow_invalid_certificates connect_timeout default_content_type http1_only http2_only
    http2_keep_alive_interval http2_keep_alive_timeout http2_keep_alive_while_idle pool_idle_timeout
    pool_max_idle_per_host proxy_url proxy_ca_certificate proxy_excludes read_timeout timeout user_agent
"""


def _client_options(url: str) -> Any:
    """Once it is given any option, `obstore` no longer reads the others from the environment."""
    prefix = {"s3": "AWS", "gs": "GOOGLE"}.get(url.partition(":")[0], "AZURE")
    given = {name: os.environ.get(f"{prefix}_{name.upper()}") for name in _CLIENT_OPTIONS.split()}
    return _TIMEOUTS | {name: value for name, value in given.items() if value}


class Bucket:
    """Its credentials and endpoint come from the environment, as `obstore` finds them."""

    def __init__(self, url: str) -> None:
        import obstore.store

        self._url = url
        try:
            self._objects = obstore.store.from_url(
                url,
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
                client_options=_client_options(url),
            )
        except Exception as error:
            raise OutpostError(
                "configuration", f"The store {url} cannot be opened: {line(str(error), 300)}"
            ) from None

    async def read(self, name: str) -> bytes | None:
        with self._reachable(), suppress(FileNotFoundError):
            return bytes(await (await self._objects.get_async(name)).bytes_async())
        return None

    async def write(self, name: str, data: bytes) -> None:
        with self._reachable():
            await self._objects.put_async(name, data)

    async def entries(self, prefix: str) -> list[Entry]:
        with self._reachable():
            found = await self._objects.list(prefix or None).collect_async()
        return sorted(Entry(each["path"], each["size"], each["last_modified"]) for each in found)

    async def delete(self, names: Sequence[str]) -> None:
        with self._reachable():
            for start in range(0, len(names), 1000):
                await self._objects.delete_async(list(names[start : start + 1000]))

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        import obstore.exceptions

        try:
            yield
        except (obstore.exceptions.BaseError, OSError) as error:
            count(STORE_ERRORS)
            raise Retry(f"The store {self._url} cannot be used: {line(str(error), 300)}") from None
