"""A forge's HTTP API: its token, pages, redirects, rate limits and errors."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2

from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.text import line
from outpost_temporal.network import Proxies, certificates
from outpost_temporal.retry_after import retry_after_s

MAX_PAGES = 200
_MAX_REDIRECTS = 5
_TIMEOUT_S = 30
_DOWNLOAD_S = 15
_UNSTATED_LIMIT_S = 60
"""GitHub asks for a minute's pause after a rate limit that names no time."""

Query = Mapping[str, str | int]


class Refused(OutpostError):
    """The forge said no, and would say so again."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__("configuration", message)
        self.status = status


class Api:
    """Requests go one at a time, as GitHub asks. A path is relative to the API's root, with no leading slash."""

    def __init__(self, client: httpx2.AsyncClient, environ: Mapping[str, str]) -> None:
        self.client = client
        self._environ = environ

    async def get(self, path: str, query: Query | None = None) -> Any:
        return await self.send("GET", path, query=query)

    async def send(self, method: str, path: str, body: object = None, *, query: Query | None = None) -> Any:
        return json_of(await self.request(method, path, body, query=query))

    async def pages(self, path: str, query: Query, *, key: str | None = None) -> list[Any]:
        """All items of a list, by its `Link` headers. `key` is where each page has them, if it is an object."""
        items: list[Any] = []
        response = await self.request("GET", path, query=query)
        for _ in range(MAX_PAGES):
            page = json_of(response)
            items += (page[key] if key else page) or []
            if (following := response.links.get("next")) is None:
                return items
            # Gitea's links name its public address, which need not be the one that the worker uses.
            response = await self._send(
                "GET", response.url.copy_with(query=httpx2.URL(following["url"]).query)
            )
        raise OutpostError("limit", f"The forge's list at {path} has more than {MAX_PAGES} pages.")

    async def request(
        self, method: str, path: str, body: object = None, *, query: Query | None = None
    ) -> httpx2.Response:
        return await self._send(method, self.client.build_request(method, path, params=query).url, body)

    async def end_of_download(self, path: str, limit: int) -> bytes:
        """The last `limit` bytes of the file that `path` redirects to, or none if it cannot be had.

        The file is on another host, and its address is signed. So a client that has no token fetches it.
        """
        with suppress(httpx2.HTTPError, httpx2.InvalidURL, TimeoutError):
            async with asyncio.timeout(_DOWNLOAD_S):
                url = self.client.build_request("GET", path).url
                for _ in range(_MAX_REDIRECTS):
                    response = await self.client.get(url)
                    if not response.has_redirect_location:
                        break
                    url = url.join(response.headers["location"])
                    if response.status_code == 302:
                        return await _end_of_file(url, limit, self._environ)
                    if not _same_origin(url, response.url):
                        break
        return b""

    async def _send(self, method: str, url: httpx2.URL, body: object = None) -> httpx2.Response:
        """Redirects are followed here, since an HTTP client would turn a redirected POST into a GET."""
        for _ in range(_MAX_REDIRECTS):
            try:
                response = await self.client.request(method, url, json=body)
            except httpx2.RequestError as error:
                raise Retry(f"The forge at {url.host} cannot be reached: {error!r}") from None
            if not response.has_redirect_location:
                return _checked(response)
            target = url.join(response.headers["location"])
            if not _same_origin(target, url):
                raise Refused(
                    response.status_code,
                    f"The forge redirects to {target.scheme}://{target.netloc.decode()}, where its token is not sent. "
                    "Correct the repository's url or api_url.",
                )
            url = target
        raise Refused(response.status_code, f"The forge keeps redirecting {url.path}. Check api_url.")


@asynccontextmanager
async def open_api(
    url: str, token: str, headers: Mapping[str, str], environ: Mapping[str, str]
) -> AsyncIterator[Api]:
    """`environ` has the proxy and the certificates to use."""
    if not (token.isascii() and token.isprintable()):
        raise OutpostError(
            "configuration", "The forge's token has characters that no token has. Copy it again."
        )
    async with _client(httpx2.URL(url), {"Authorization": f"Bearer {token}", **headers}, environ) as client:
        yield Api(client, environ)


def _client(root: httpx2.URL, headers: Mapping[str, str], environ: Mapping[str, str]) -> httpx2.AsyncClient:
    trusted = certificates(environ)
    return httpx2.AsyncClient(
        base_url=root,
        headers={"User-Agent": "outpost-temporal", **headers},
        proxy=Proxies.of(environ).choose(root.scheme, root.host, root.port or 443),
        verify=ssl.create_default_context(cadata=trusted) if trusted else root.scheme == "https",
        timeout=_TIMEOUT_S,
        trust_env=False,
    )


async def _end_of_file(url: httpx2.URL, limit: int, environ: Mapping[str, str]) -> bytes:
    end = bytearray()
    async with _client(url.join("/"), {}, environ) as client, client.stream("GET", url) as response:
        async for chunk in response.raise_for_status().aiter_bytes():
            end += chunk
            del end[:-limit]
    return bytes(end)


def _same_origin(one: httpx2.URL, other: httpx2.URL) -> bool:
    return (one.scheme, one.netloc) == (other.scheme, other.netloc)


def _checked(response: httpx2.Response) -> httpx2.Response:
    if response.is_success:
        return response
    status, request = response.status_code, response.request
    problem = (
        f"The forge answered {status} to {request.method} {request.url.path}: {line(response.text, 400)}"
    )
    if status in (403, 429) and (wait_s := rate_limit_s(response)) is not None:
        raise Retry(f"The forge's rate limit is reached, for {wait_s:.0f} s. {problem}", max(1, wait_s))
    if status == 408 or response.is_server_error:
        raise Retry(problem, retry_after_s(response.headers))
    if status == 403 and (needed := response.headers.get("x-accepted-github-permissions")):
        problem += f" Give the token this permission: {line(needed)}."
    elif status in (401, 403, 404):
        problem += (
            " Check the repository's url, and that its token is valid and may write pull requests and issues."
        )
    raise Refused(status, problem)


def rate_limit_s(response: httpx2.Response) -> float | None:
    """How long to wait, or None if this refusal is not about a rate limit."""
    headers = response.headers
    if (asked := retry_after_s(headers)) is not None:
        return asked
    if headers.get("x-ratelimit-remaining") == "0":
        with suppress(KeyError, ValueError):
            return int(headers["x-ratelimit-reset"]) - time.time()
    # A secondary limit is a 403 that only its message tells from a lack of rights.
    if response.status_code == 429 or "rate limit" in response.text.lower():
        return _UNSTATED_LIMIT_S
    return None


def json_of(response: httpx2.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise Refused(
            response.status_code,
            f"{response.url.host}{response.url.path} is not a forge's API. Check `forge` and `api_url`.",
        ) from None
