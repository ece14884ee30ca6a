"""The HTTP server that plays a script."""

import json
import socket
import socketserver
import threading
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from http.client import responses
from http.server import BaseHTTPRequestHandler
from typing import Self
from urllib.parse import urlsplit

from outpost_temporal.domain.usage import Tokens
from outpost_temporal.testing import anthropic_messages, gemini, openai_chat, openai_responses
from outpost_temporal.testing.script import Fault, Reply, Script, Seen
from outpost_temporal.testing.wire import Frame, Refused, Wire, count_steps, require, sign

_WIRES = {
    "/v1/messages": anthropic_messages.WIRE,
    "/v1/chat/completions": openai_chat.WIRE,
    "/v1/responses": openai_responses.WIRE,
}


class ScriptedModel:
    """A model on loopback that speaks Anthropic's and Gemini's APIs at `url`, and both of OpenAI's at `url + "/v1"`.

    `script` is a sequence of replies indexed by `Seen.step`, so that a retry gets the same reply, or a
    function, which is called in the request's own thread and may block. With `api_key`, any other key gets
    a 401. `requests` holds the valid requests unless `keep` is false. `refused` holds the reason for each
    400 that the script did not ask for.
    """

    def __init__(
        self, script: Script = (), *, port: int = 0, api_key: str | None = None, keep: bool = True
    ) -> None:
        self.script = script
        self.api_key = api_key
        self.requests: list[Seen] = []
        self.refused: list[str] = []
        self._keep = keep
        self._served: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._server = _Server(self, port)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in self._server.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @property
    def served(self) -> Tokens:
        """The sum of the usage written on the wire, that of cut streams included."""
        with self._lock:
            return Tokens(**self._served)

    def _count(self, tokens: Tokens, times: int) -> None:
        with self._lock:
            self._served.update({name: times * count for name, count in tokens if name != "usd"})

    def _answer(self, seen: Seen) -> Reply | Fault:
        if self._keep:
            self.requests.append(seen)
        script = self.script
        if not callable(script):
            require(seen.step < len(script), f"The script has no reply for step {seen.step}: add one")
            return script[seen.step]
        try:
            answer = script(seen)
        except Exception as error:
            # A dropped connection would look like an outage, and the client would retry a broken test.
            raise Refused(f"The script raised {error!r} at step {seen.step}") from error
        require(isinstance(answer, Reply | Fault), f"The script must return a Reply or a Fault: {answer!r}")
        return answer


def _read(wire: Wire, headers: dict[str, str], raw: bytes, model: str | None) -> tuple[Seen, str]:
    """The request, and a name for its response that only a retry shares. `model` is one that the path names."""
    try:
        body = json.loads(raw)
        require(model or body.get("stream"), "The scripted model only streams: send stream=true")
        entries = list(wire.entries(body))
        timeline: list[tuple[str, str]] = [
            (kind, text) for kind, text, _ in entries if kind not in ("system", "thinking")
        ]
        require(timeline, "at least one message is required")
        seen = Seen(
            format=wire.format,
            model=model or body["model"],
            system="\n\n".join(entry.text for entry in entries if entry.kind == "system"),
            tools=wire.tools(body),
            step=count_steps(entries),
            timeline=timeline,
            headers=headers,
            body=body,
        )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Refused(f"Malformed request: {error!r}") from error
    # The step alone would repeat once a conversation has been compacted.
    return seen, f"{seen.step}_{sign([timeline[0], timeline[-1], [entry.id for entry in entries]])[:10]}"


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, model: ScriptedModel, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.model = model
        self.connections: set[socket.socket] = set()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            with suppress(ConnectionError):
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: object) -> None:
        """Keep the access log out of test output."""

    def do_GET(self) -> None:
        self._fail(anthropic_messages.WIRE, Fault(404, f"Only POST is served, at {', '.join(_WIRES)}"))

    do_HEAD = do_GET

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        raw = self.rfile.read(length)
        if len(raw) < length:
            raise ConnectionResetError
        model = self.server.model
        path = urlsplit(self.path).path  # A request to a proxy has a whole URL.
        google = gemini.PATH.fullmatch(path)
        wire = gemini.WIRE if google else _WIRES.get(path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        key = headers.get("x-goog-api-key" if google else "x-api-key")
        key = key or headers.get("authorization", "").removeprefix("Bearer ")
        if wire is None:
            self.do_GET()
        elif model.api_key not in (None, key):
            self._fail(wire, Fault(401, "Invalid API key"))
        elif google and google["method"] == "countTokens":
            self._respond(200, json.dumps({"totalTokens": len(raw) // 4}).encode())
        else:
            try:
                seen, name = _read(wire, headers, raw, google["model"] if google else None)
                answer = model._answer(seen)
            except Refused as refusal:
                model.refused.append(str(refusal))
                answer = Fault(400, str(refusal))
            if isinstance(answer, Fault):
                self._fail(wire, answer)
            elif google and google["method"] == "generateContent":
                model._count(answer.usage or Tokens(), +1)
                self._respond(200, gemini.whole(list(wire.frames(seen, answer, name))))
            else:
                self._stream(wire, seen, answer, name)

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _fail(self, wire: Wire, fault: Fault) -> None:
        message = fault.message or responses.get(fault.status, "Error")
        body = json.dumps(wire.fault(replace(fault, message=message))).encode()
        self._respond(fault.status, body, fault.headers)

    def _respond(self, status: int, body: bytes, headers: Mapping[str, str] = {}) -> None:
        self._begin(status, {"content-type": "application/json", "content-length": str(len(body)), **headers})
        if self.command != "HEAD":
            self.wfile.write(body)

    def _stream(self, wire: Wire, seen: Seen, reply: Reply, name: str) -> None:
        calls = [replace(call, id=call.id or f"call_{name}_{n}") for n, call in enumerate(reply.calls)]
        frames = list(wire.frames(seen, replace(reply, calls=calls), name))
        midway = 1 + next((index for index, frame in enumerate(frames) if frame.delta), 0)
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        self._reported = Tokens()
        self._send(frames[:midway])
        if reply.pause:
            reply.pause()
        if reply.cut:
            self.close_connection = True
            return
        fault = wire.overloaded if reply.error == "overloaded" else reply.error
        self._send([wire.broken(fault)] if fault else frames[midway:], end=b"0\r\n\r\n")

    def _send(self, frames: list[Frame], end: bytes = b"") -> None:
        for frame in frames:
            data = bytes(frame)
            chunk = b"%x\r\n%b\r\n%b" % (len(data), data, end if frame is frames[-1] else b"")
            if frame.usage is None:
                self.wfile.write(chunk)
                continue
            gained, self._reported = frame.usage.since(self._reported), frame.usage
            # Counted first, so that `served` never lags behind what a client has already read.
            self.server.model._count(gained, +1)
            try:
                self.wfile.write(chunk)
            except ConnectionError:
                self.server.model._count(gained, -1)
                raise
