"""Egress lists: which hosts a sandbox may connect to."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address

_WEB_PORTS = (80, 443)
_ENTRY = re.compile(r"(?:\[([0-9a-f:.]{2,45})\]|((?:\*\.)?[a-z0-9_.-]{1,253}))(?::([0-9]{1,5}))?")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Destination(NamedTuple):
    """A host and a port. In a list, the host may start with `*.`, and no port stands for 80 and 443."""

    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _ENTRY.fullmatch(text.lower())
        host = (match[1] or match[2]).removesuffix(".") if match else ""
        if match is None or "" in host.split(".") or host == "*" or not 0 < int(match[3] or 1) < 2**16:
            raise ValueError(
                f"{text[:300]!r} is no host; write it like pypi.example, *.example.com or git.example.com:8443, "
                "in ASCII, with no scheme or path"
            )
        return cls(str(address_of(host) or host), int(match[3]) if match[3] else None)

    @property
    def ports(self) -> tuple[int, ...]:
        return (self.port,) if self.port else _WEB_PORTS

    def covers(self, other: "Destination") -> bool:
        """Whether all that `other` stands for is allowed by this entry."""
        below = (
            self.host.startswith("*.") and other.host.endswith(self.host[1:]) and not address_of(other.host)
        )
        return (self.host == other.host or below) and set(other.ports) <= set(self.ports)

    def is_in(self, entries: Iterable[str]) -> bool:
        return any(Destination.parse(entry).covers(self) for entry in entries)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host


def address_of(host: str) -> IpAddress | None:
    """The address that `host` spells, unless it is a name."""
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None


def is_public(address: IpAddress) -> bool:
    """False for private, loopback, link-local and multicast addresses, also when wrapped in IPv6."""
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(int(address) % 2**32) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    return address.is_global and not address.is_multicast


HostList = Annotated[
    tuple[Annotated[str, AfterValidator(lambda entry: str(Destination.parse(entry)))], ...],
    Field(max_length=1000),
]
