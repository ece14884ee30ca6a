"""For a test that is the same in each kind of sandbox."""

import pytest

from outpost_temporal import DockerSandbox
from tests.rig import docker
from tests.rig.pods import Pods

IN_DOCKER = pytest.mark.needs("docker")
IN_A_POD = pytest.mark.needs("kubernetes")


def sandbox_of(rig, kind, *mounts):
    """None for the host, which is the default."""
    if kind == "docker":
        return DockerSandbox(**docker.sandbox_table(None, *mounts))
    if kind == "pod":
        return Pods(rig).sandbox(*mounts)
    return None
