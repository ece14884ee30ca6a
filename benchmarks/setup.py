"""What a reused `setup` adds to the time before a dispatch's first model request, in Docker."""

import os
import statistics
import time

from benchmarks.bench import fresh_rig, report
from outpost_temporal import DockerSandbox, Repository
from tests.rig import docker
from tests.rig.rig import DONE

SAMPLES = 5
SETUP_S, PACKAGES, FILES_EACH, FILE_BYTES = 30, 1000, 20, 10_000
INSTALL = f"""
import os, time
began = time.monotonic()
for package in range({PACKAGES}):
    os.makedirs(folder := f"node_modules/package-{{package}}/lib")
    for number in range({FILES_EACH}):
        with open(f"{{folder}}/{{number}}.js", "wb") as file:
            file.write(os.urandom({FILE_BYTES}))
time.sleep(max(0, {SETUP_S} - (time.monotonic() - began)))
"""


async def main():
    if "OUTPOST_TEST_IMAGE" not in os.environ:
        print("Nothing was measured: it needs root, dockerd and `make base-image`.")
        return
    async with fresh_rig() as rig:
        rig.repo.commit({".gitignore": "node_modules/\n", "install.py": INSTALL, "lock": "1\n"})
        repositories = {
            "plain": Repository(path=rig.repo.path),
            "keyed": Repository(path=rig.repo.path, setup=["python3 install.py"], setup_key=["lock"]),
        }
        await rig.serve(repositories=repositories, sandbox=DockerSandbox(**docker.sandbox_table()))
        await _first_request_s(rig, "plain")  # A worker's first dispatch pays for its imports.
        first = await _first_request_s(rig, "keyed")
        pairs = [
            (await _first_request_s(rig, "plain"), await _first_request_s(rig, "keyed"))
            for _ in range(SAMPLES)
        ]
    plain, reused = map(statistics.median, zip(*pairs, strict=True))
    files = PACKAGES * FILES_EACH
    print(f"`setup` takes {SETUP_S} s, and writes {files:,} files of {files * FILE_BYTES / 1e6:g} MB in all.")
    report(f"To the first request with no setup, median of {SAMPLES}", plain, "s")
    report("The same when `setup` runs and is kept, once", first, "s")
    report(f"The same when it is reused, median of {SAMPLES}", reused, "s")
    report("A reused setup adds", reused - plain, "s", at_most=3)


async def _first_request_s(rig, repository):
    asked = []

    def script(_seen):
        asked.append(time.monotonic())
        return DONE

    began = time.monotonic()
    result = await rig.run(script, repository=repository)
    assert not result.warnings, result.warnings
    return asked[0] - began
