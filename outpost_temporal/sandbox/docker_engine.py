"""Calling the Docker engine."""

import asyncio
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from outpost_temporal.domain.errors import OutpostError, Retry

if TYPE_CHECKING:
    import docker

T = TypeVar("T")

_ENGINE_REMEDY = "Start Docker, let the worker's user reach its socket, or set DOCKER_HOST."


@functools.cache
def _engine(host: str | None) -> "docker.APIClient":
    import docker

    return docker.from_env(max_pool_size=32).api


def engine_version() -> str:
    import docker
    import requests

    try:
        return str(docker.from_env(timeout=10).version()["Version"])
    except (docker.errors.DockerException, requests.RequestException) as error:
        raise OutpostError(
            "configuration", f"The engine does not answer: {error}. {_ENGINE_REMEDY}"
        ) from None


async def call_engine(request: Callable[["docker.APIClient"], T]) -> T:
    """Use the engine from a thread. An engine that does not answer may be restarting."""

    def call() -> T:
        import docker
        import requests

        host = os.environ.get("DOCKER_HOST")
        try:
            return request(_engine(host))
        except (docker.errors.DockerException, requests.RequestException) as error:
            raise Retry(
                f"The Docker engine at {host or 'its usual socket'} failed: {error}. {_ENGINE_REMEDY}"
            ) from None

    return await asyncio.to_thread(call)
