"""The worker's own proxy and certificate authorities, which the gateway and commands use too."""

import os
import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

import certifi
from pydantic import Field

from outpost_temporal.domain.values import Value

LOOPBACK = ("localhost", "127.0.0.1", "::1")
PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
)
"""Each names a file of certificates for some of the usual tools."""
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class Proxies(Value):
    """Where outgoing connections go first. The URLs may hold a password."""

    urls: dict[str, str] = Field(default_factory=dict, repr=False)
    """By the scheme of the request."""
    bypass: tuple[str, ...] = ()

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> Self:
        def read(name: str) -> str:
            return environ.get(name) or environ.get(name.upper(), "")

        urls = {scheme: url for scheme in ("http", "https") if (url := read(f"{scheme}_proxy"))}
        return cls(
            urls={scheme: url if "://" in url else f"http://{url}" for scheme, url in urls.items()},
            bypass=tuple(read("no_proxy").replace(",", " ").split()),
        )

    @property
    def passwords(self) -> list[str]:
        found = filter(None, (urlsplit(url).password for url in self.urls.values()))
        return [form for password in found for form in (password, unquote(password))]

    def choose(self, scheme: str, host: str, port: int) -> str | None:
        """The proxy for this destination, or None to connect directly."""
        for entry in (*LOOPBACK, *self.bypass):
            suffix = "." + entry.lower().lstrip("*.")
            if entry == "*" or f".{host}".endswith(suffix) or f".{host}:{port}".endswith(suffix):
                return None
        return self.urls.get(scheme)

    def variables(self, *direct: str) -> dict[str, str]:
        """The variables that make a command use these proxies, for all but loopback and the `direct` hosts."""
        if not self.urls:
            return {}
        values = {f"{scheme}_proxy": url for scheme, url in self.urls.items()}
        # Some tools honour a "*" only when it stands alone.
        values["no_proxy"] = "*" if "*" in self.bypass else ",".join([*LOOPBACK, *direct, *self.bypass])
        return values | {name.upper(): value for name, value in values.items()}


def certificates(environ: Mapping[str, str]) -> str | None:
    """All the certificates that the worker trusts, in PEM. None if no variable names a file of them."""
    paths = [environ[name] for name in CERTIFICATE_VARIABLES if os.path.isfile(environ.get(name, ""))]
    if not paths:
        return None
    if "SSL_CERT_FILE" not in environ:  # The others are often set to a private authority alone.
        paths.append(ssl.get_default_verify_paths().cafile or certifi.where())
    found = (pem for path in paths for pem in _CERTIFICATE.findall(Path(path).read_text("latin-1")))
    return "".join(f"{pem}\n" for pem in dict.fromkeys(found)) or None
