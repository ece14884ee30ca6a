"""What the gateway adds to a request, and the memory that it takes."""

import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

import httpx2

from benchmarks.bench import report
from outpost_temporal.gateway.models import MAX_IN_FLIGHT
from tests.rig.gateway import Gateway

SAMPLES, STREAMS, LONG_MB = 200, 200, 200
REQUEST = json.dumps({"model": "claude-sonnet-5-5", "messages": [{"role": "user", "content": "x" * 100_000}]})


def _event(**data):
    return f"data: {json.dumps(data)}\n\n".encode()


FIRST = _event(type="message_start", message={"usage": {"input_tokens": 100}})
DELTAS = _event(type="content_block_delta", delta={"text": "x" * 940}) * 1000
LAST = _event(type="message_delta", usage={"output_tokens": 10})


class Upstream:
    """Answers at once. Each stream then waits for `go`, and sends `megabytes` of text."""

    def __init__(self):
        self.go, self.megabytes, self.waiting = asyncio.Event(), 0, 0

    async def serve(self, reader, writer):
        def send(data):
            writer.write(b"%x\r\n%b\r\n" % (len(data), data))

        try:
            while await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(len(REQUEST))
                writer.write(
                    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
                )
                send(FIRST)
                self.waiting += 1
                await self.go.wait()
                self.waiting -= 1
                for _ in range(self.megabytes):
                    send(DELTAS)
                    await writer.drain()
                send(LAST)
                send(b"")
        except (asyncio.IncompleteReadError, asyncio.CancelledError):
            writer.close()


async def _first_byte_s(client, url, token):
    began, first = time.perf_counter(), None
    async with client.stream(
        "POST", f"{url}/v1/messages", content=REQUEST, headers={"x-api-key": token}
    ) as reply:
        reply.raise_for_status()
        async for _ in reply.aiter_raw():
            first = first or time.perf_counter()
    return first - began


async def _peak_mb(process, work):
    task, peak = asyncio.ensure_future(work), process.memory_info().rss
    while not (await asyncio.wait([task], timeout=0.05))[0]:
        peak = max(peak, process.memory_info().rss)
    task.result()
    return peak / 1e6


async def main():
    upstream = Upstream()
    server = await asyncio.start_server(upstream.serve, "127.0.0.1", 0, backlog=1024)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    client = httpx2.AsyncClient(trust_env=False, timeout=120, limits=httpx2.Limits(max_connections=None))
    with tempfile.TemporaryDirectory() as folder, Gateway(Path(folder)) as gateway:
        tokens = [(await gateway.grant(url))[0] for _ in range(STREAMS // MAX_IN_FLIGHT)]
        upstream.go.set()
        pairs = [
            [await _first_byte_s(client, it, tokens[0]) for it in (url, gateway.url)] for _ in range(SAMPLES)
        ]
        direct, through = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
        report(f"Added to the first byte, medians of {SAMPLES}", through - direct, "ms", at_most=5)

        for upstream.megabytes in (LONG_MB // 100, LONG_MB):
            peak = await _peak_mb(gateway.process, _first_byte_s(client, gateway.url, tokens[0]))
            report(f"Memory during a stream of {upstream.megabytes} MB", peak, "MB")

        async def release_when_all_wait():
            while upstream.waiting < STREAMS:
                await asyncio.sleep(0.05)
            upstream.go.set()

        upstream.megabytes = 1
        upstream.go.clear()
        streams = [_first_byte_s(client, gateway.url, token) for token in tokens * MAX_IN_FLIGHT]
        peak = await _peak_mb(gateway.process, asyncio.gather(release_when_all_wait(), *streams))
        report(f"Memory with {STREAMS} streams at once", peak, "MB", at_most=150)
    await client.aclose()
    server.close()
