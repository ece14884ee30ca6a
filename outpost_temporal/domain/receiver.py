"""The `notify` setting, and the receiver that its variables name."""

import base64
import binascii
import hmac
from collections.abc import Mapping
from typing import get_args
from urllib.parse import urlsplit

from pydantic import Field

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.notices import NoticeKind
from outpost_temporal.domain.values import Input, Variable

_BASE64_PREFIX = "whsec_"
_MIN_KEY_BYTES = 16


class Notify(Input):
    """A webhook that is told when a dispatch needs a person, or ends. Its URL is a secret, as Slack's are."""

    url_env: Variable
    secret_env: Variable | None = None
    """The variable with the signing secret. Without one nothing is signed, which suits only Slack and its like."""
    on: tuple[NoticeKind, ...] = Field(default=get_args(NoticeKind), min_length=1)

    @property
    def variables(self) -> list[str]:
        return [name for name in (self.url_env, self.secret_env) if name]


class Receiver:
    """A `Notify` with the variables of the worker, or of the terminal that started the dispatch.

    No error of its own shows a variable's value.
    """

    def __init__(self, notify: Notify, environ: Mapping[str, str]) -> None:
        self.notify = notify
        self.environ = environ

    @property
    def secrets(self) -> list[tuple[str, str]]:
        return [(name, self.environ.get(name, "")) for name in self.notify.variables]

    def check(self) -> None:
        """Raise unless the variables are set and well formed."""
        self.url()
        self._key()

    def url(self) -> str:
        url = self._value(self.notify.url_env)
        if not _is_web_address(url):
            raise _mistake(self.notify.url_env, "is no http or https URL. Correct it.")
        return url

    def headers(self, id: str, timestamp: int, body: bytes) -> dict[str, str]:
        """The headers of Standard Webhooks 1.0.0."""
        headers = {"webhook-id": id, "webhook-timestamp": str(timestamp)}
        if key := self._key():
            signature = hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return headers

    def _key(self) -> bytes | None:
        if (name := self.notify.secret_env) is None:
            return None
        secret = self._value(name)
        key = secret.encode(errors="surrogateescape")
        remedy = f"Make one with: echo {_BASE64_PREFIX}$(openssl rand -base64 32)"
        if secret.startswith(_BASE64_PREFIX):
            encoded = key[len(_BASE64_PREFIX) :].rstrip(b"=")
            try:
                key = base64.b64decode(encoded + b"=" * (-len(encoded) % 4), validate=True)
            except binascii.Error:
                raise _mistake(name, f"is not base64 after its prefix. {remedy}") from None
        if len(key) < _MIN_KEY_BYTES:
            raise _mistake(name, f"holds a key of under {_MIN_KEY_BYTES} bytes. {remedy}")
        return key

    def _value(self, name: str) -> str:
        if value := self.environ.get(name, "").strip():
            return value
        raise _mistake(name, "is not set. Set it, or take `notify` out of the config.")


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_address and url.isprintable() and " " not in url


def _mistake(variable: str, problem: str) -> OutpostError:
    return OutpostError("configuration", f"{variable}, which `notify` names, {problem}")
