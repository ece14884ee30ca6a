"""A container for each dispatch."""

import asyncio
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from pydantic import Field, StrictBool, field_validator

from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.values import Input, Name
from outpost_temporal.files import empty_subfolders, write_atomically
from outpost_temporal.sandbox.protocol import SandboxGone, Site

if TYPE_CHECKING:
    import docker

T = TypeVar("T")

_ROOT = PurePosixPath("/outpost")
_DISPATCH_LABEL, _FOLDER_LABEL = "outpost.dispatch", "outpost.folder"
_UNPRIVILEGED = "1000:1000"
_ENGINE_REMEDY = "Start Docker, let the worker's user reach its socket, or set DOCKER_HOST."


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
        return await asyncio.to_thread(_engine_version)

    def root(self, site: Site) -> PurePosixPath:
        return _ROOT

    async def open(self, site: Site) -> None:
        try:
            await _call(lambda engine: self._open(engine, site))
        except Retry as error:
            raise OutpostError("sandbox", str(error)) from None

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

        await _call(spawn)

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

        await _call(close)

    async def discard_workspace(self, site: Site) -> None:
        """Delete the files first: stopping a container flushes the disk, and flushed files are slow to delete."""

        def pause(engine: "docker.APIClient") -> bool:
            import docker

            with suppress(docker.errors.APIError):
                engine.pause(_container(site))
                return True
            return False

        # In a paused container, `close` could not make another user's files deletable.
        if not _has_foreign_files(site) and await _call(pause):
            await empty_subfolders(site.workspace)

    async def sweep(self, folder: Path, exists: Callable[[str], object]) -> None:
        """Remove the containers of those of `folder`'s dispatches that no longer exist."""
        labelled = await _call(
            lambda engine: engine.containers(all=True, filters={"label": f"{_FOLDER_LABEL}={folder}"})
        )
        for container in labelled:
            if not exists(container["Labels"][_DISPATCH_LABEL]):
                await _call(functools.partial(_remove, container=container["Id"]))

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
                entrypoint=["sh", "-c", "while :; do sleep 86400; done"],
                user=user,
                environment={"HOME": str(_ROOT / "home")},
                labels={_DISPATCH_LABEL: site.name, _FOLDER_LABEL: str(site.root.parent)},
                healthcheck={"test": ["NONE"]},
                host_config=engine.create_host_config(
                    init=True,
                    cap_drop=["ALL"],
                    security_opt=["no-new-privileges"],
                    network_mode=self.network,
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


@functools.cache
def _engine(host: str | None) -> "docker.APIClient":
    import docker

    return docker.from_env(max_pool_size=32).api


def _engine_version() -> str:
    import docker
    import requests

    try:
        return str(docker.from_env(timeout=10).version()["Version"])
    except (docker.errors.DockerException, requests.RequestException) as error:
        raise OutpostError(
            "configuration", f"The engine does not answer: {error}. {_ENGINE_REMEDY}"
        ) from None


async def _call(request: Callable[["docker.APIClient"], T]) -> T:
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
