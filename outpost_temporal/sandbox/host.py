"""No sandbox at all: commands run on the worker's machine, as the worker's user."""

import asyncio
import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, Literal

from pydantic import model_validator

from outpost_temporal.domain.values import Input
from outpost_temporal.network import CERTIFICATE_VARIABLES, PROXY_VARIABLES
from outpost_temporal.sandbox.environment import redirected
from outpost_temporal.sandbox.protocol import Site

_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE")


class HostSandbox(Input):
    """Runs commands with the worker's own rights. Of its environment they get only the basics."""

    kind: Literal["host"] = "host"

    @model_validator(mode="before")
    @classmethod
    def _refuse_egress(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.keys() & {"egress", "setup_egress"}:
            raise ValueError('the host sandbox cannot enforce egress; use kind = "docker"')
        return data

    @property
    def isolated(self) -> bool:
        return False

    @property
    def live_input(self) -> bool:
        return True

    @property
    def shares_loopback(self) -> bool:
        return True

    def root(self, site: Site) -> PurePosixPath:
        return PurePosixPath(site.root)

    async def open(self, site: Site) -> None:
        pass

    async def spawn(self, site: Site, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        process = await asyncio.to_thread(
            subprocess.Popen,
            arguments,
            cwd="/",
            env=_own_variables() | await redirected(site, environment),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        # asyncio would reap it too, but kills its children when the loop closes.
        threading.Thread(target=process.wait, daemon=True).start()

    async def close(self, site: Site) -> None:
        pass


def basics(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that programs need to find each other, their user and the network."""
    return {
        name: environ[name]
        for name in (*_INHERITED, *PROXY_VARIABLES, *CERTIFICATE_VARIABLES)
        if name in environ
    }


def _own_variables() -> dict[str, str]:
    """For this package's own scripts. They run in the clone, where a relative PATH would find the agent's files."""
    folders = filter(os.path.isabs, os.get_exec_path())
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
        "PATH": os.pathsep.join(folders)
    }
