"""Where submodules and LFS objects may come from. `.gitmodules` and `.lfsconfig` are a stranger's text."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple, Self
from urllib.parse import unquote

from outpost_temporal.domain.text import line, well_formed
from outpost_temporal.workspace.git import ask_git
from outpost_temporal.workspace.mirror import Mirror
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.source import Source

# Narrow on purpose: git, curl and ssh must all find the same host in a URL as this does.
_USER, _HOST = r"(?:\w[\w.-]*@)?", r"(?P<host>\w[\w.-]*|\[[0-9a-fA-F:]+\])"
_URL = re.compile(
    rf"(?P<scheme>https?|ssh|git)://{_USER}{_HOST}(?::(?P<port>\d{{1,5}}))?/(?P<path>.*)", re.ASCII
)
_SHORT_SSH = re.compile(rf"{_USER}{_HOST}:(?![:-]|//)(?P<path>.+)", re.ASCII)
_CREDENTIALS = re.compile(r"^(https?://)([^/]*)@")
_USUAL_PORTS = {"http": "80", "https": "443", "ssh": "22", "git": "9418"}


class Unavailable(Exception):
    """Content cannot be had. The text says why, as a clause."""


@dataclass(frozen=True)
class Remote:
    url: str
    token: str | None = field(default=None, repr=False)


class _Address(NamedTuple):
    scheme: str
    host: str
    """With its port, unless that is the scheme's usual one."""
    path: str


@dataclass(frozen=True)
class Origin:
    """A repository's own remote, if it has one, and the other hosts that its owner allows."""

    remote: Remote | None
    hosts: Collection[str] = ()

    @classmethod
    async def of(cls, source: Source, repository: Repository) -> Self:
        hosts = [host.lower() for host in repository.submodule_hosts]
        if isinstance(source, Mirror):
            return cls(Remote(source.url, source.token), hosts)
        url = await ask_git(source.path, "remote", "get-url", "origin")
        if not url:
            return cls(None, hosts)
        if found := _CREDENTIALS.match(url):  # Taken out, so that no message shows them.
            token = unquote(found[2].partition(":")[2])
            return cls(Remote(_CREDENTIALS.sub(r"\1", url), token or None), hosts)
        return cls(Remote(url if ":" in url else f"file://{(source.path / url).resolve()}"), hosts)

    def admit(self, url: str, parent: Remote | None = None) -> Remote:
        """The remote for a stranger's `url`, which may be relative to `parent`. Raises `Unavailable` if barred."""
        if url.startswith(("./", "../")):
            if parent is None:
                raise Unavailable("its URL is relative, and there is no origin to start from")
            url = _joined(parent.url, url)
        if (address := _address(url)) is None:
            shown = line(well_formed(_CREDENTIALS.sub(r"\1...@", url)), 200)
            raise Unavailable(f"{shown} is not an https, http, ssh or git URL without a password")
        own = _address(self.remote.url) if self.remote else None
        if self.remote and own and address.host == own.host:
            if self.remote.token and own.scheme.startswith("http"):
                # The token is the worker's way in, whichever scheme the URL's author uses.
                return Remote(f"{own.scheme}://{own.host}/{address.path.lstrip('/')}", self.remote.token)
            return Remote(url)
        if address.host not in self.hosts:
            raise Unavailable(f"{address.host} is neither the origin's host nor in `submodule_hosts`")
        return Remote(url)


def _address(url: str) -> _Address | None:
    found = _URL.fullmatch(url) or _SHORT_SSH.fullmatch(url)
    if not found or not url.isprintable() or url.lower().startswith("file:"):
        return None
    scheme, port = found.groupdict().get("scheme", "ssh"), found.groupdict().get("port")
    suffix = "" if port in (None, _USUAL_PORTS[scheme]) else f":{port}"
    return _Address(scheme, found["host"].lower() + suffix, found["path"])


def _joined(base: str, relative: str) -> str:
    """Resolve a relative URL as git does. The result is vetted like any other, since it may have left the host."""
    base = base.rstrip("/") + "/"
    while relative.startswith(("./", "../")):
        step, _, relative = relative.partition("/")
        if step == "..":
            base = re.sub(r"[^/:]*/$", "", base)
    return base + relative
