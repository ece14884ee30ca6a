"""Posting a notice to the worker's webhook. The URL is a secret, so no message holds any part of it."""

import asyncio
import base64
import ssl
import time
from contextlib import suppress
from datetime import UTC, datetime

import httpx2
import structlog
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from outpost_temporal import wire
from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.domain import notices
from outpost_temporal.domain.calls import Saved
from outpost_temporal.domain.calls.notifying import Attempted, Deliver
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.receiver import Receiver
from outpost_temporal.domain.webhook_body import body_of
from outpost_temporal.gateway.upstream import transport
from outpost_temporal.host.manifest import Manifest
from outpost_temporal.network import Proxies, certificates
from outpost_temporal.retry_after import retry_after_s

_TIMEOUT_S = 10
_AT_ONCE = 8
"""More wait their turn outside the worker, so a receiver that hangs cannot take all its activity slots."""
_log = structlog.get_logger()


class Poster:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._places = asyncio.Semaphore(_AT_ONCE)

    async def deliver(self, call: Deliver) -> Attempted:
        if self._places.locked():
            raise Retry("Other notices are being posted.", 1, routine=True)
        async with self._places:
            attempt = await self._attempt(call)
        if attempt.problem:
            _log.warning("notice not delivered", kind=call.notice.kind, problem=attempt.problem)
        return attempt

    async def _attempt(self, call: Deliver) -> Attempted:
        if (receiver := self._catalog.receiver(call.agent)) is None:
            return Attempted(
                problem="This worker has no `notify` for the dispatch. Give all workers the same."
            )
        if call.notice.kind not in receiver.notify.on:
            return Attempted()
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                response = await _post(receiver, call.id, body_of(call, self._catalog.masker()))
        except OutpostError as error:
            return Attempted(problem=error.message)
        except TimeoutError:
            return Attempted(problem=f"The receiver did not answer within {_TIMEOUT_S} s.")
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            return Attempted(problem=_unreachable(error))
        if response.is_success:
            return Attempted()
        problem = f"The receiver answered {response.status_code}."
        if response.is_redirect:
            problem += f" No redirect is followed: put the final URL in {receiver.notify.url_env}."
        return Attempted(
            problem=problem,
            final=response.status_code == httpx2.codes.GONE,
            retry_after_s=retry_after_s(response.headers) or 0,
        )


async def _post(receiver: Receiver, id: str, body: bytes) -> httpx2.Response:
    """Through a bare transport, since a client logs each URL. The answer's body is not read."""
    url = httpx2.URL(receiver.url())
    headers = {"content-type": "application/json", "user-agent": "outpost-temporal", "connection": "close"}
    headers |= receiver.headers(id, int(time.time()), body)
    if url.userinfo:
        headers["authorization"] = (
            "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        )
    port = url.port or (443 if url.scheme == "https" else 80)
    proxy = Proxies.of(receiver.environ).choose(url.scheme, url.host, port)
    pool = await asyncio.to_thread(lambda: transport(proxy, certificates(receiver.environ)))
    response = await pool.handle_async_request(httpx2.Request("POST", url, headers=headers, content=body))
    await response.aclose()
    return response


def _unreachable(error: BaseException) -> str:
    """Only the types of the errors are used, since their messages may name the host."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "The receiver's certificate is not trusted. Name its authority in SSL_CERT_FILE."
        cause = cause.__cause__ or cause.__context__
    return f"The receiver cannot be reached ({type(error).__name__}). Check the URL and the worker's proxy."


async def tell_termination(client: Client, task_queue: str, manifest: Manifest, saved: Saved) -> None:
    """For the sweep. If the workflow told of its own ending, that has the same id, and this is dropped."""
    if not manifest.plan.notifies:
        return
    notice = notices.terminated(manifest.dispatch_id, saved.branch, saved.failure)
    call = Deliver(
        id=notices.delivery_id(manifest.address.name, notices.ENDING),
        at=datetime.now(UTC),
        agent=manifest.plan.entries.agent,
        notice=notice.about(manifest.plan, manifest.options.metadata),
    )
    with suppress(WorkflowAlreadyStartedError):
        await client.start_workflow(
            wire.NOTICE_TYPE,
            wire.terse(call),
            id=call.id,
            task_queue=task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
        )
