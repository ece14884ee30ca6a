"""A remote sandbox: a container on any Docker engine, even another machine's, with no folder mounted.

For a cloud provider, replace the four calls of `docker` by those of its SDK.
"""

import asyncio
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from outpost_temporal.sandbox import SandboxGone, Site

# Root owns all five folders, and gives three of them to the agent's user.
LAY_OUT = "mkdir -p workspace home output control objects && chown 1000 workspace home output"


@dataclass(frozen=True)
class RemoteDocker:
    image: str
    isolated = True
    live_input = True

    def root(self, site: Site) -> PurePosixPath:
        return PurePosixPath("/outpost")

    async def open(self, site: Site) -> None:
        """Find the sandbox by the site's name, which is the same on every host, or else make it."""
        try:
            await self.execute(site, "true", b"")
        except SandboxGone:
            await self.close(site)
            options = [
                "--detach",
                "--init",
                "--network=none",
                "--workdir=/outpost",
                "--env=HOME=/outpost/home",
            ]
            await docker("run", *options, f"--name={site.name}", self.image, "sleep", "infinity")
        await self.execute(site, LAY_OUT, b"")

    async def execute(self, site: Site, script: str, input: bytes) -> bytes:
        return await docker(
            "exec", "--interactive", site.name, "sh", "-c", f"(\n{script}\n); true", input=input
        )

    async def spawn(self, site: Site, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        """The variables travel on stdin, since a command line would show the secrets among them."""
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in environment.items())
        script = f"{exports}setsid --fork {shlex.join(arguments)} </dev/null >/dev/null 2>&1"
        await docker("exec", "--interactive", "--user=1000", site.name, "sh", input=script.encode())

    async def close(self, site: Site) -> None:
        await docker("rm", "--force", site.name)


async def docker(*arguments: str, input: bytes = b"") -> bytes:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec("docker", *arguments, stdin=pipe, stdout=pipe, stderr=pipe)
    stdout, stderr = await process.communicate(input)
    if not process.returncode:
        return stdout
    if b"No such container" in stderr or b"is not running" in stderr:
        raise SandboxGone("The container is gone.")
    raise ConnectionError(stderr.decode())  # Outpost shows this as the reason, and calls again.
