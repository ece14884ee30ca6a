"""What workers and the gateway tell each other: files for what must last, and messages for what is secret."""

import hashlib
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field

from outpost_temporal.agents.pricing import Price
from outpost_temporal.domain.budget import Allowance
from outpost_temporal.domain.recorded import read_recorded
from outpost_temporal.domain.values import Value
from outpost_temporal.files import write_atomically
from outpost_temporal.network import Proxies

Record = TypeVar("Record", "Grant", "Door")

_TOKEN = re.compile(r"outpost\.([a-z0-9-]{1,100}\.[0-9]{1,12})\.[0-9a-f]{48}")


class Grant(Value):
    """What one turn of a CLI may do with its placeholder token. To delete the grant ends the token."""

    token_hashes: tuple[str, ...]
    """More than one if a start was retried, since either attempt's process may be the one that runs."""
    door: str | None = None
    """The only door at which the token is good, or None for the gateway's port."""
    format: Literal["anthropic", "openai", "gemini"]
    upstream: str
    allowance: Allowance
    price: Price | dict[str, Price] | None = None
    refuses_fetching: bool = False
    spend: Path | None = None
    """For a state folder's gateway: the turn's spend record, in the dispatch's folder."""
    key_variable: str | None = None
    """For the fleet's gateway: which of its own variables holds the key."""

    @property
    def is_live(self) -> bool:
        return self.spend is not None and self.spend.parent.exists()


class Door(Value):
    """A socket in a sandbox's folder, through which that sandbox reaches the gateway."""

    socket: Path
    hosts: tuple[str, ...] | None
    """The egress list in force. None for a sandbox that has its own network, and gets no proxy."""
    refusals: Path
    """A file with one JSON line for each connection that was refused."""

    @property
    def is_live(self) -> bool:
        return self.socket.parent.exists()


class Refusal(Value):
    host: str
    reason: str


class Hello(Value):
    """The gateway's first message to a worker."""

    version: tuple[int, ...]
    instance: str
    pid: int
    port: int


class Handover(Value):
    """A worker's message: what a grant or a door needs that must never be on disk."""

    name: str
    key: str | None = Field(default=None, repr=False)
    proxies: Proxies = Proxies()
    certificates: str | None = Field(default=None, repr=False)
    orphan_s: float = 0
    """For how long its processes can run on with no worker."""
    version: tuple[int, ...] = ()
    """The worker's. A gateway that is older makes way."""


@dataclass(frozen=True)
class Folder:
    """The gateway's part of a state folder. A door is named after its site, and a grant `SITE.TURN`."""

    path: Path

    @property
    def socket(self) -> Path:
        return self.path / "socket"

    def read(self, kind: type[Record], name: str) -> Record | None:
        """The record, unless it or its dispatch is gone."""
        with suppress(FileNotFoundError):
            record = read_recorded(kind, self._file(kind, name).read_bytes())
            return record if record.is_live else None
        return None

    def write(self, name: str, record: Grant | Door) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self._file(type(record), name), record.model_dump_json().encode())

    def delete(self, kind: type[Record], name: str) -> None:
        self._file(kind, name).unlink(missing_ok=True)

    def names(self, kind: type[Record], pattern: str = "*") -> list[str]:
        return [file.stem for file in self.path.glob(self._file(kind, pattern).name)]

    def _file(self, kind: type[Grant | Door], name: str) -> Path:
        return self.path / f"{name}.{kind.__name__.lower()}"


def new_token(grant: str) -> str:
    return f"outpost.{grant}.{secrets.token_hex(24)}"


def grant_in(token: str) -> str | None:
    """The name of the grant that a token claims to be good for."""
    match = _TOKEN.fullmatch(token)
    return match[1] if match else None


def hash_of(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def own_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", metadata.version("outpost-temporal"))[:3]))
