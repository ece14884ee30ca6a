"""Reading a model server's stream of server-sent events.

The HTTP library's reader will not do: it puts a substitute for each invalid byte, which would end up in a file.
"""

import codecs
import json
from collections.abc import AsyncGenerator, AsyncIterator

from outpost_temporal.harness.providers.blocks import Json
from outpost_temporal.harness.providers.failures import StreamFailed

_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")


async def server_events(chunks: AsyncIterator[bytes]) -> AsyncGenerator[Json]:
    """Each event's JSON, up to the API's last. Raises `StreamFailed` for an error, and `ValueError` for nonsense."""
    name, data = b"", []
    async for line in _lines(chunks):
        field, _, value = line.partition(b":")
        if field == b"event":
            name = value.strip()
        elif field in (b"data", b"error"):  # The second is llama.cpp's.
            name = field if field == b"error" else name
            data.append(value)
        elif not line:
            text = b"\n".join(data).decode().strip()
            if text.startswith("[DONE]"):
                return
            if name == b"error":
                raise StreamFailed(json_or_text(text))
            if text and name != b"ping":
                yield (event := _unless_error(json.loads(text) or {}))
                if event.get("type") in _LAST_EVENTS:
                    return
            name, data = b"", []


def json_or_text(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text.strip()


def _unless_error(event: Json | list[Json]) -> Json:
    if isinstance(event, list):  # Gemini's errors come in one.
        raise StreamFailed(event[0])
    if event.get("error") or "error" in (event.get("type"), event.get("object")):
        raise StreamFailed(event)
    return event


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The whole lines, and then an empty one, since some servers leave that out after their last event."""
    rest = b""
    async for chunk in chunks:
        lines = (rest + chunk).splitlines(keepends=True)
        rest = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""  # A "\n" may follow a "\r".
        for line in lines:
            yield line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
    if rest.endswith(b"\r"):
        yield rest[:-1]
    yield b""
