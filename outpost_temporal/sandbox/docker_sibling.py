"""Running a program beside the worker's own container, so that it outlives a restart of that."""

import functools
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from outpost_temporal.sandbox.docker_engine import call_engine

if TYPE_CHECKING:
    import docker

LABEL = "outpost.gateway"


@functools.cache
def own_container() -> str | None:
    """The id of the Docker container that this process is in. Docker mounts `/etc/hostname` from a folder so named."""
    with suppress(OSError):
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace")
        if match := re.search(r"/([0-9a-f]{64})/hostname /etc/hostname ", mounts):
            return match[1]
    return None


async def start_sibling(command: Sequence[str], state: Path, log: Path) -> bool:
    """Run `command` in a container with the worker's image and network. False if the engine has no such container.

    It gets the state folder, but not the engine's socket or the worker's variables, and is removed when it exits.
    """

    def start(engine: "docker.APIClient", own_id: str) -> bool:
        import docker

        try:
            own = engine.inspect_container(own_id)
        except docker.errors.NotFound:
            return False
        created = engine.create_container(
            own["Image"],
            entrypoint=["sh", "-c", 'exec "$@" >"$0" 2>&1', str(log), *command],
            command=[],
            user=f"{os.getuid()}:{os.getgid()}",
            # Compose would take it for the worker, by the labels that it has put on the image.
            labels={LABEL: str(state), "com.docker.compose.project": "", "com.docker.compose.service": ""},
            healthcheck={"test": ["NONE"]},
            host_config=engine.create_host_config(
                init=True,
                auto_remove=True,
                cap_drop=["ALL"],
                cap_add=[
                    "DAC_OVERRIDE"
                ],  # The state folder may belong to another user than the worker's root.
                security_opt=["no-new-privileges"],
                network_mode=own["HostConfig"]["NetworkMode"],
                extra_hosts=own["HostConfig"]["ExtraHosts"],
                dns=own["HostConfig"]["Dns"],
                mounts=[docker.types.Mount(str(state), str(state), "bind")],
            ),
        )
        engine.start(created["Id"])
        return True

    return bool((own_id := own_container()) and await call_engine(functools.partial(start, own_id=own_id)))
