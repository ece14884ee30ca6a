"""`bootstrap`: giving a sandbox the tested release of a CLI that its image lacks.

The worker fetches the CLI and puts it in the site's `control` folder, so the image needs neither npm nor a network.
Only the sandbox is asked what it has, since another worker may have put the CLI there.
"""

import asyncio
import os
import shlex
import shutil
import tempfile
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

import certifi

from outpost_temporal.adapters.contract import Adapter, release_of
from outpost_temporal.adapters.releases import Build, Platform, Release
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.text import line
from outpost_temporal.engines.cli_agent.npm import fetch_package
from outpost_temporal.files import locked, remove_tree
from outpost_temporal.sandbox.output import Completed, complete
from outpost_temporal.sandbox.process import Launch
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.sandbox.protocol import Sandbox

_DEADLINE_S = 120
_CPUS: Mapping[str, Literal["x64", "arm64"]] = {"Linux x86_64": "x64", "Linux aarch64": "arm64"}
_ROOTS = "cli-roots.pem"
_SURVEY = """\
for roots in "${{SSL_CERT_FILE-}}" /etc/ssl/certs/ca-certificates.crt /etc/ssl/cert.pem /etc/ssl/ca-bundle.pem \\
    /etc/pki/tls/certs/ca-bundle.crt "${{SSL_CERT_DIR-}}"; do [ -s "$roots" ] && echo roots=yes; done
command -v {command} >/dev/null && echo in_image=yes
command -v node >/dev/null && echo node=yes
case $(cat /proc/self/maps) in *ld-musl*) echo musl=yes ;; esac
folder=$(cat {receipt} 2>/dev/null) && [ -d {control}/"$folder" ] && echo "installed=$folder"
echo "machine=$(uname -sm)"
"""
"""The C library is the one that `cat` has loaded, since an image may hold both."""


class Program(NamedTuple):
    """What runs a CLI in a sandbox: its usual name if the image has it, and else the path of our copy."""

    path: str
    environment: Mapping[str, str] = {}
    """More variables, which our copy needs in this image."""


def release_to_bootstrap(adapter: Adapter, sandbox: Sandbox) -> Release | None:
    """None unless `bootstrap` applies. The host has no image, so nothing is installed there."""
    return release_of(adapter) if adapter.options.bootstrap and sandbox.isolated else None


@dataclass(frozen=True)
class Bootstrap:
    """One CLI in one sandbox. `environment` is the CLI's, whose `PATH` decides whether the image has it."""

    release: Release
    processes: Processes
    state_dir: Path
    environment: Mapping[str, str]
    mask: Masker

    async def program(self) -> Program:
        """Find the CLI in the sandbox, or install it."""
        release, found = self.release, await self._survey()
        if "in_image" in found:
            return Program(release.command)
        if release.needs_node and "node" not in found:
            raise OutpostError(
                "configuration",
                f"{release.package} runs on Node, which the sandbox's image lacks and `bootstrap` does not "
                "install. Use an image that has Node 20 or later.",
            )
        platform = self._platform(found)
        build, folder = (
            release.builds[platform],
            f"cli-{release.command}-{release.version}-{'-'.join(platform)}",
        )
        program = str(self.processes.root / "control" / folder / build.program)
        if found.get("installed") != folder:
            await self._send(build, folder)
            await self._confirm(program, folder)
        if "roots" in found:
            return Program(program)
        # Without CA certificates Copilot refuses to work, even over plain HTTP.
        await asyncio.to_thread(lambda: self.processes.publish(_ROOTS, Path(certifi.where()).read_bytes()))
        return Program(program, {"SSL_CERT_FILE": str(self.processes.root / "control" / _ROOTS)})

    @property
    def _receipt(self) -> PurePosixPath:
        """The sandbox writes the folder's name here once it has all of it. A transfer to a pod can break off."""
        return self.processes.root / "output" / f"cli-{self.release.command}.installed"

    async def _survey(self) -> dict[str, str]:
        script = _SURVEY.format(
            command=shlex.quote(self.release.command),
            receipt=shlex.quote(str(self._receipt)),
            control=shlex.quote(str(self.processes.root / "control")),
        )
        # A short secret could mask part of an answer, so only a failure's text is masked.
        done = await self._run(script, Masker())
        if done.exit_code:
            raise OutpostError(
                "sandbox",
                f"The sandbox could not be searched for {self.release.command}: the command exited with "
                f"{done.exit_code} ({line(self.mask(done.output), 300)}). Check its image and its limits.",
            )
        return dict(answer.partition("=")[::2] for answer in done.stdout.splitlines())

    def _platform(self, found: Mapping[str, str]) -> Platform:
        if (cpu := _CPUS.get(machine := found.get("machine", ""))) is None:
            raise OutpostError(
                "configuration",
                f"`bootstrap` has {self.release.command} only for Linux on x86_64 and aarch64, and the sandbox's "
                f"`uname -sm` gives {line(self.mask(machine), 100)!r}. Put the CLI in the sandbox's image.",
            )
        return Platform(cpu, "musl" if "musl" in found else "glibc")

    async def _send(self, build: Build, folder: str) -> None:
        site = self.processes.site
        async with locked(site.root / f"{folder}.lock"):  # A loop may call two CLI tools at once.
            if not (site.control / folder).exists():
                package = await fetch_package(build.spec, self.state_dir / "clis")
                draft = Path(tempfile.mkdtemp(dir=site.root, prefix="cli-draft-"))
                try:
                    await asyncio.to_thread(_link_tree, package, draft / folder, build.program)
                    (draft / folder).rename(site.control / folder)
                finally:
                    await remove_tree(draft)
        self.processes.share(folder)

    async def _confirm(self, program: str, folder: str) -> None:
        receipt = f"echo {shlex.quote(folder)} >{shlex.quote(str(self._receipt))}"
        done = await self._run(f"{shlex.quote(program)} --version && {receipt}", self.mask)
        if done.exit_code:
            raise OutpostError(
                "sandbox",
                f"{self.release.command} {self.release.version} was installed, but does not run in the sandbox: "
                f"`--version` exited with {done.exit_code} ({line(done.output, 500)}). "
                "Add what it lacks to the image, or use an image that has the CLI.",
            )

    async def _run(self, script: str, mask: Masker) -> Completed:
        process = self.processes[f"bootstrap-{uuid.uuid4().hex[:12]}"]
        return await complete(process, Launch(script, self.environment, deadline_s=_DEADLINE_S), mask, 2000)


def _link_tree(package: Path, target: Path, program: str) -> None:
    """Hard links cost no space, and are safe because no sandbox can write to the worker's `control`."""
    shutil.copytree(package, target, copy_function=_link_or_copy)
    if (target / program).is_file():
        (target / program).chmod(0o755)  # An archive need not mark it, since `npm install` would.


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Some volumes have no hard links.
        shutil.copy(source, target)
