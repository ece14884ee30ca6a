"""Telling what a failed request means, and what to do about it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from outpost_temporal.domain.text import line
from outpost_temporal.harness.model import ProviderError
from outpost_temporal.retry_after import retry_after_s

# Vendors put these under 400, 403 or 429, or inside a stream, so the status cannot tell them apart.
_QUOTA = re.compile(
    r"insufficient_quota|billing_(error|hard_limit)|credit balance|(usage|spend)[ _]limit", re.I
)
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|maximum (model|prompt) length|max_model_len"
    r"|input token count.{0,40} exceeds|exceeded model token limit|reduce the length of the messages|model_length",
    re.I,
)
# The status that an error inside a stream would have had, had it come first. Any other kind is tried again.
_PERMANENT = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "invalid_image": 400,
    "INVALID_ARGUMENT": 400,
    "validationException": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "request_too_large": 413,
}


class StreamFailed(Exception):
    """An error that a server sent inside a stream. `body` is the vendor's account of it."""

    def __init__(self, body: object) -> None:
        self.body = body


@dataclass(frozen=True)
class Target:
    """Where a request went, for the errors that name it."""

    endpoint: str
    model: str
    api_key_env: str | None
    api_key: str | None = field(repr=False)

    def refused(self, status: int, body: object, headers: Mapping[str, str]) -> ProviderError:
        said = f"{self.endpoint} answered {status}: {self._quote(body)}"
        wait = retry_after_s(headers)
        if status == 402 or _QUOTA.search(str(body)):
            return self._quota(said, wait)
        if _is_too_long(status, body):
            return self._too_long(said)
        if _may_pass(status):
            return ProviderError("transient", f"{said}.", retry_after_s=wait)
        return ProviderError("fatal", f"{said}. {self._remedy(status, body)}")

    def interrupted(self, body: object) -> ProviderError:
        said = f"The reply from {self.endpoint} broke off: {self._quote(body)}"
        if _QUOTA.search(str(body)):
            return self._quota(said, None)
        status = _status_within(body)
        if _is_too_long(status, body):
            return self._too_long(said)
        if not _may_pass(status):
            return ProviderError("fatal", f"{said}. {self._remedy(status, body)}", billed=True)
        return ProviderError("transient", f"{said}.", billed=True)

    def disconnected(self, cause: BaseException, *, sent: bool) -> ProviderError:
        said = f"The connection to {self.endpoint} failed: {self._quote(repr(cause))}."
        remedy = "" if sent else " Check base_url, and that the server is up."
        return ProviderError("transient" if sent else "unreachable", said + remedy, billed=sent)

    def unsent(self, cause: Exception) -> ProviderError:
        said = f"No request could be sent to {self.endpoint}: {self._quote(repr(cause))}."
        return ProviderError("fatal", f"{said} Check the provider's settings and credentials.")

    def not_a_stream(self, content_type: str) -> ProviderError:
        said = f"{self.endpoint} answered with {line(content_type)!r}, not an event stream."
        return ProviderError("fatal", f"{said} Check that base_url is the root of an API that can stream.")

    def _quota(self, said: str, wait: float | None) -> ProviderError:
        return ProviderError(
            "quota", f"{said}. Add credit, or wait for the limit to reset.", retry_after_s=wait
        )

    def _too_long(self, said: str) -> ProviderError:
        return ProviderError("too_long", f"{said}. The conversation is too long for {self.model}.")

    def _remedy(self, status: int, body: object) -> str:
        if "/v1/responses" in str(body) and "/v1/chat/completions" in str(body):
            return 'Use provider = "openai-responses".'
        if status < 400:
            return "Redirects are not followed: set base_url to the final address."
        if status in (401, 403) and self.api_key_env:
            return f"Check that {self.api_key_env} holds a valid key that may use {self.model}."
        if status in (401, 403):
            return "Set api_key_env to the variable that holds a key, or check your own client's credentials."
        if status == 404:
            return f"Check the model's name ({self.model}) and base_url."
        return f"Check that {self.model} supports the agent's options and tools."

    def _quote(self, body: object) -> str:
        """The server's own words, without the key, which some gateways echo."""
        body = body[0] if isinstance(body, list) and body else body  # Gemini's errors come in a list.
        while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
            body = inner
        text = str(body or "no reason given")
        return line(text.replace(self.api_key, "***") if self.api_key else text, 500).rstrip(".")


def _is_too_long(status: int, body: object) -> bool:
    return status == 413 or (status != 429 and _TOO_LONG.search(str(body)) is not None)


def _may_pass(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _status_within(body: object) -> int:
    """The HTTP status that an error event stands for. 500 if it does not say."""
    while isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    if not isinstance(body, dict):
        return 500
    code, kind = str(body.get("code")), str(body.get("type") or body.get("status"))
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    if "rate_limit" in code + kind:
        return 429
    return _PERMANENT.get(code) or _PERMANENT.get(kind, 500)
