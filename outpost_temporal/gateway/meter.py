"""Reading a request's usage from its reply, as that passes. It knows the replies of all four model APIs."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from outpost_temporal.domain.usage import Tokens, Usage
from outpost_temporal.gateway import gemini

Json = dict[str, Any]

MAX_EVENT_BYTES = 32 * 2**20
"""The most that is held to be read: one event of a stream, or all of a reply that is not streamed."""

_BYTES_PER_TOKEN = 4
_HIDDEN_TOKENS_PER_S = 50
"""How fast a model is taken to write while nothing shows, as when it reasons."""
_LAST_EVENTS = ("message_delta", "response.completed", "response.incomplete", "response.failed")
_CUT_OFF = ("length", "model_length", "content_filter")


class ReplyTooLong(Exception):
    """To pass it on would leave its usage unread."""


class Meter:
    def __init__(self, price: Callable[[Tokens], Usage], request_bytes: int) -> None:
        self.tokens = Tokens()
        """What the API has reported so far."""
        self.exact = False
        """Whether it has given its final count."""
        self.is_cut_off = False
        """Whether a limit on tokens or a filter stopped the model. Anthropic's reasons are not read."""
        self._price = price
        self._request_bytes = request_bytes
        self._began = time.monotonic()
        self._counts: dict[str, int] = {}
        self._output_bytes = 0
        self._failed = False
        self._rest = bytearray()

    def feed(self, chunk: bytes, *, streamed: bool) -> None:
        """Take in more of the reply."""
        self._rest += chunk
        if len(self._rest) > MAX_EVENT_BYTES:
            raise ReplyTooLong
        if streamed and b"\n" in chunk:
            *lines, self._rest = self._rest.split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    self._read(line[5:], whole=False)

    def end(self, *, streamed: bool) -> None:
        """Note that all of the reply has come."""
        if streamed:
            self.feed(b"\n", streamed=True)
        else:
            self._output_bytes = len(self._rest)
            self._read(self._rest, whole=True)

    def usage(self, *, abandoned: bool = False) -> Usage:
        """What to charge if nothing more comes. `abandoned` says that the client hung up on a model at work."""
        reported = self._price(self.tokens)
        if self.exact or (self._failed and not (self._output_bytes or self.tokens.total)):
            return reported
        output = self._output_bytes // _BYTES_PER_TOKEN
        if abandoned:
            output = max(output, int((time.monotonic() - self._began) * _HIDDEN_TOKENS_PER_S))
        guess = Tokens(input=self.tokens.input or self._request_bytes // _BYTES_PER_TOKEN, output=output)
        likely = self._price(self.tokens.at_least(guess))
        return reported.charged_as(
            {limit: likely.towards(limit) for limit in ("input", "output", "total", "usd")}
        )

    def _read(self, data: bytes | bytearray, *, whole: bool) -> None:
        # What is not shaped as expected reports no usage, so the request is charged by estimate.
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            event = json.loads(data)
            kind, choices = event.get("type"), event.get("choices")
            self._failed |= kind in ("error", "response.failed") or bool(event.get("error"))
            for part in (event, *(choices or ())):
                self.is_cut_off |= kind == "response.incomplete" or part.get("finish_reason") in _CUT_OFF
                self._output_bytes += _text_bytes(part.get("delta"))
            if "candidates" in event or "usageMetadata" in event:
                self._read_gemini(event, whole=whole)
            elif usage := event.get("usage") or (event.get("message") or event.get("response") or {}).get(
                "usage"
            ):
                self._count(usage)
                # Some servers of chat completions put a running count in every chunk.
                last_chunk = choices is not None and all(choice.get("finish_reason") for choice in choices)
                self.exact = bool(self.tokens.total) and (whole or kind in _LAST_EVENTS or last_chunk)

    def _read_gemini(self, event: Json, *, whole: bool) -> None:
        """Each chunk may have a running count. The final one comes with the reason for stopping."""
        candidates = event.get("candidates") or ()
        if not whole:
            self._output_bytes += sum(_text_bytes(each.get("content")) for each in candidates)
        self.tokens = self.tokens.at_least(gemini.tokens(event.get("usageMetadata") or {}))
        is_blocked = (event.get("promptFeedback") or {}).get("blockReason")
        is_last = whole or is_blocked or (candidates and all(each.get("finishReason") for each in candidates))
        self.is_cut_off |= bool(is_blocked) or any(
            each.get("finishReason", "STOP") != "STOP" for each in candidates
        )
        self.exact = bool(is_last and self.tokens.total and event.get("usageMetadata"))

    def _count(self, usage: Json) -> None:
        """Counts are totals so far, and a later event may leave some of them out."""
        details = usage.get("input_tokens_details") or usage.get("prompt_tokens_details") or {}
        details |= usage.get("cache_creation") or {}
        self._counts |= {name: n for name, n in (usage | details).items() if isinstance(n, int) and n > 0}

        def count(*names: str) -> int:
            return max(self._counts.get(name, 0) for name in names)

        # Anthropic counts the cache's tokens beside `input_tokens`, and OpenAI within them.
        read, written = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
        self.tokens = Tokens(
            input=count("prompt_tokens") or count("input_tokens") + read + written,
            cached=read or count("cached_tokens"),
            cache_created=written or count("cache_write_tokens"),
            cache_created_1h=count("ephemeral_1h_input_tokens"),
            output=count("output_tokens", "completion_tokens"),
        )


def _text_bytes(delta: object) -> int:
    """The length of all the text in a delta, whichever API's it is."""
    if isinstance(delta, dict):
        return sum(_text_bytes(value) for name, value in delta.items() if name not in ("type", "role"))
    if isinstance(delta, list):
        return sum(map(_text_bytes, delta))
    return len(delta) if isinstance(delta, str) else 0
