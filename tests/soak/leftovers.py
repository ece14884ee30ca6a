"""What is still on the machine of one soak's dispatches."""

from contextlib import closing, suppress
from pathlib import Path

import psutil

from tests.rig import docker


def clones(folder):
    return list(folder.glob("state-*/work/*/*"))


def containers(folder):
    with closing(docker.engine()) as engine:
        labelled = engine.containers.list(all=True, filters={"label": "outpost.folder"}, ignore_removed=True)
    return [each for each in labelled if Path(each.labels["outpost.folder"]).is_relative_to(folder)]


def processes(folder, jobs):
    """Those that carry a dispatch's mark, or work in a state folder."""
    marks = tuple(f"{job.journal}/" for job in jobs if job.journal)
    return [
        process
        for process in psutil.process_iter(["environ", "cwd", "cmdline"])
        if (process.info["environ"] or {}).get("OUTPOST_PROCESS", "").startswith(marks)
        or (process.info["cwd"] or "").startswith(f"{folder}/state-")
    ]


def remove(folder, jobs):
    for container in containers(folder):
        container.remove(force=True)
    for process in processes(folder, jobs):
        # Someone who is reading a failed run's folder has a shell there, without the mark.
        if "OUTPOST_PROCESS" in (process.info["environ"] or {}):
            with suppress(psutil.NoSuchProcess):
                process.kill()
