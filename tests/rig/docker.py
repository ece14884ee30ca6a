"""The Docker engine that `tests/with-docker` starts."""

import os

import docker

from tests.rig import needs


def engine():
    needs.require("docker")
    return docker.from_env()


def sandbox_table(rig=None, *mounts, **keys):
    """A `[sandbox]` table. With a rig, its latches work in the container."""
    engine().close()
    mounts = list(mounts)
    if rig:
        (rig.folder / "latches").mkdir(exist_ok=True)
        mounts.append({"source": str(rig.folder / "latches"), "target": str(rig.folder / "latches")})
    return {
        "kind": "docker",
        "image": os.environ["OUTPOST_TEST_IMAGE"],
        "network": "none",
        "mounts": mounts,
    } | keys


def environment():
    needs.require("docker")
    return {"DOCKER_HOST": os.environ["DOCKER_HOST"]}


def containers(journal):
    """Those of the dispatch whose `status.journal` this is, running or not."""
    return engine().containers.list(
        all=True, filters={"label": f"outpost.dispatch={journal}"}, ignore_removed=True
    )
