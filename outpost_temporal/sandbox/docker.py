"""A container for each dispatch."""

import asyncio
import functools
import hashlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from outpost_temporal.domain.egress import HostList
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.values import Input, Name
from outpost_temporal.files import empty_subfolders, write_atomically
from outpost_temporal.sandbox.docker_engine import call_engine, engine_version
from outpost_temporal.sandbox.protocol import SandboxGone, Site
from outpost_temporal.sandbox.relay_runtime import install_relay

if TYPE_CHECKING:
    import docker

_ROOT = PurePosixPath("/outpost")
_DISPATCH_LABEL, _FOLDER_LABEL = "outpost.dispatch", "outpost.folder"
_UNPRIVILEGED = "1000:1000"
_RELAY_PORT = 61877
_ENTRYPOINT = f"""while :; do
    relay={_ROOT}/control/relay/start.sh
    if [ -f $relay ]; then sh $relay serve; sleep 1; else sleep 86400; fi
done"""


class Mount(Input):
    """A folder of the engine's machine, or a volume's name, to show in every container."""

    source: Name
    target: Annotated[str, Field(pattern="^/")]
    read_only: StrictBool = False


class DockerSandbox(Input):
    """Runs commands as a user who is not root, with no capabilities. The image needs `sh`, git and coreutils."""

    kind: Literal["docker"] = "docker"
    image: Name
    network: Name = "bridge"
    memory: Annotated[str, Field(pattern=r"^[1-9][0-9]*[kmgKMG]$")] = "4g"
    cpus: Annotated[float, Field(ge=0.01, allow_inf_nan=False, strict=True)] | None = None
    pids: Annotated[int, Field(ge=32, strict=True)] = 4096
    user: Annotated[str, Field(pattern=r"^[0-9]{1,9}(:[0-9]{1,9})?$")] | None = None
    """`uid` or `uid:gid`. By default the worker's own, or 1000:1000 if that is root."""
    mounts: tuple[Mount, ...] = ()
    egress: HostList | None = added(None)
    """With a list, the container has no network, and reaches only the model and these hosts, through the gateway."""
    setup_egress: HostList | None = added(None)
    """Further hosts that it reaches while `setup` runs."""

    @model_validator(mode="after")
    def _check_egress(self) -> Self:
        if self.egress is None and self.setup_egress is not None:
            raise ValueError("setup_egress widens egress; give that too, if only as []")
        if self.egress is not None and self.network not in ("bridge", "none"):
            raise ValueError("a container with egress has no network; leave network out")
        return self

    @field_validator("user")
    @classmethod
    def _refuse_root(cls, user: str | None) -> str | None:
        if user and int(user.partition(":")[0]) == 0:
            raise ValueError("it must not be root; give another uid")
        return user

    @property
    def isolated(self) -> bool:
        return True

    @property
    def live_input(self) -> bool:
        return True

    @property
    def service(self) -> str:
        return "docker"

    @property
    def description(self) -> str:
        return f"image {self.image}"

    async def check_service(self) -> str:
        return await asyncio.to_thread(engine_version)

    def root(self, site: Site) -> PurePosixPath:
        return _ROOT

    @property
    def can_relay(self) -> bool:
        """Elsewhere the engine is in a virtual machine, which shares no sockets and cannot run the worker's Python."""
        return sys.platform == "linux"

    def relay_address(self, site: Site) -> tuple[str, int]:
        """A loopback address of the site's own, since containers on the network "host" share one loopback."""
        a, b, c = hashlib.sha256(site.name.encode()).digest()[:3]
        return f"127.{a | 1}.{b}.{c % 254 + 1}", _RELAY_PORT

    async def install_relay(self, site: Site, cache: Path) -> None:
        await install_relay(site, _ROOT, self.relay_address(site), cache)

    async def open(self, site: Site) -> None:
        try:
            await call_engine(lambda engine: self._open(engine, site))
        except Retry as error:
            raise OutpostError("sandbox", str(error)) from None

    async def image_id(self, site: Site) -> str:
        def image_id(engine: "docker.APIClient") -> str:
            self._open(engine, site)  # The container may have been removed since.
            return str(engine.inspect_container(_container(site))["Image"])

        return await call_engine(image_id)

    async def spawn(self, site: Site, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        def spawn(engine: "docker.APIClient") -> None:
            import docker

            try:
                created = engine.exec_create(
                    _container(site),
                    list(arguments),
                    stdout=False,
                    stderr=False,
                    environment=dict(environment),
                )
                engine.exec_start(created["Id"], detach=True)
            except docker.errors.APIError as error:
                raise SandboxGone(str(error.explanation)) from None

        await call_engine(spawn)

    async def close(self, site: Site) -> None:
        def close(engine: "docker.APIClient") -> None:
            import docker

            if _has_foreign_files(site):
                with suppress(docker.errors.APIError):
                    folders = [str(_ROOT / name) for name in ("workspace", "home", "output")]
                    engine.exec_start(
                        engine.exec_create(_container(site), ["chmod", "-Rf", "a+rwX", *folders])["Id"]
                    )
            _remove(engine, _container(site))

        await call_engine(close)

    async def discard_workspace(self, site: Site) -> None:
        """Delete the files first: stopping a container flushes the disk, and flushed files are slow to delete."""

        def pause(engine: "docker.APIClient") -> bool:
            import docker

            with suppress(docker.errors.APIError):
                engine.pause(_container(site))
                return True
            return False

        # In a paused container, `close` could not make another user's files deletable.
        if not _has_foreign_files(site) and await call_engine(pause):
            await empty_subfolders(site.workspace)

    async def sweep(self, folder: Path, exists: Callable[[str], object]) -> None:
        """Remove the containers of those of `folder`'s dispatches that no longer exist."""
        labelled = await call_engine(
            lambda engine: engine.containers(all=True, filters={"label": f"{_FOLDER_LABEL}={folder}"})
        )
        for container in labelled:
            if not exists(container["Labels"][_DISPATCH_LABEL]):
                await call_engine(functools.partial(_remove, container=container["Id"]))

    def _open(self, engine: "docker.APIClient", site: Site) -> None:
        import docker

        with suppress(docker.errors.NotFound):
            if engine.inspect_container(_container(site))["State"]["Status"] == "running":
                return
        _remove(engine, _container(site))
        self._pull(engine)
        user = self._give_folders_to_user(site)
        try:
            engine.create_container(
                self.image,
                name=_container(site),
                entrypoint=["sh", "-c", _ENTRYPOINT],
                user=user,
                environment={"HOME": str(_ROOT / "home")},
                labels={_DISPATCH_LABEL: site.name, _FOLDER_LABEL: str(site.root.parent)},
                healthcheck={"test": ["NONE"]},
                host_config=engine.create_host_config(
                    init=True,
                    cap_drop=["ALL"],
                    security_opt=["no-new-privileges"],
                    network_mode=self.network if self.egress is None else "none",
                    mem_limit=self.memory,
                    memswap_limit=self.memory,
                    nano_cpus=int(self.cpus * 1e9) if self.cpus else None,
                    pids_limit=self.pids,
                    mounts=self._mounts(site),
                ),
            )
            engine.start(_container(site))
        except docker.errors.APIError as error:
            remedy = (
                "Check the sandbox's settings, and that the engine sees the state folder at the same path."
            )
            raise OutpostError(
                "sandbox", f"The container did not start: {error.explanation}. {remedy}"
            ) from None

    def _pull(self, engine: "docker.APIClient") -> None:
        import docker

        inspect: Callable[[str], object] = engine.inspect_image
        with suppress(docker.errors.ImageNotFound):
            inspect(self.image)
            return
        try:
            for _ in engine.pull(self.image, stream=True):
                pass
            inspect(self.image)  # A pull can fail inside a stream that began well.
        except docker.errors.APIError as error:
            remedy = "Check its name, `docker login`, or build it on the worker's machine."
            raise OutpostError(
                "sandbox", f"Image {self.image} could not be pulled: {error.explanation}. {remedy}"
            ) from None

    def _give_folders_to_user(self, site: Site) -> str:
        """Let the container's user write to its folders. The state folder keeps everyone else out of them."""
        user = self.user or (f"{os.getuid()}:{os.getgid()}" if os.getuid() else _UNPRIVILEGED)
        uid, _, gid = user.partition(":")
        if not any(os.scandir(site.home)):
            write_atomically(site.home / ".gitconfig", b"[safe]\n\tdirectory = *\n", mode=0o666)
        for folder in (site.workspace, site.home, site.output):
            if os.getuid() == 0:
                os.chown(folder, int(uid), int(gid or uid))
            folder.chmod(0o777)
        return f"{uid}:{gid or uid}"

    def _mounts(self, site: Site) -> list["docker.types.Mount"]:
        import docker

        mounts = [(folder, _ROOT / folder.name, False) for folder in (site.workspace, site.home, site.output)]
        mounts += [(site.control, _ROOT / "control", True)]
        mounts += [
            (folder, _ROOT / "objects" if at == 0 else PurePosixPath(folder), True)
            for at, folder in enumerate(site.borrowed)
        ]
        mounts += [
            (Path(mount.source).expanduser(), PurePosixPath(mount.target), mount.read_only)
            for mount in self.mounts
        ]
        return [
            docker.types.Mount(
                str(target), str(source), "bind" if source.is_absolute() else "volume", read_only
            )
            for source, target, read_only in mounts
        ]


def _container(site: Site) -> str:
    return f"outpost-{site.name}"


def _has_foreign_files(site: Site) -> bool:
    """Whether the container's user has made files that the worker's user may be unable to delete."""
    return os.getuid() != 0 and any(
        file.stat(follow_symlinks=False).st_uid != os.getuid() for file in os.scandir(site.output)
    )


def _remove(engine: "docker.APIClient", container: str) -> None:
    import docker

    with suppress(docker.errors.NotFound):
        engine.remove_container(container, force=True, v=True)
