"""The real release 0.1.0, which `make release` installs in an environment of its own."""

import asyncio
import copy
import os
import subprocess
import textwrap

from tests.rig import needs
from tests.rig.worker import ROOT, WorkerProcess, write_config

PYTHON = needs.TOOLS / "release-0.1.0/bin/python"

# Both copies of the package may call themselves 0.1.0, so only the path tells them apart. `-I` keeps the
# working folder off the path. The checkout goes last, where it supplies `tests` and nothing that is installed.
IMPORT_THE_RELEASE = f"""
import sys
sys.path.append({str(ROOT)!r})
import outpost_temporal
assert outpost_temporal.__file__.startswith(sys.prefix + "/lib/"), outpost_temporal.__file__
"""


def program(code):
    """The command line that runs Python code on the release, once it has checked what it imports."""
    needs.require("release")
    return [str(PYTHON), "-I", "-c", IMPORT_THE_RELEASE + textwrap.dedent(code)]


def module(name):
    """The command line that does what `python -m name` does, on the release."""
    return program(f"import runpy; runpy.run_module({name!r}, run_name='__main__', alter_sys=True)")


def _basic_variables():
    return {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}


async def python(code, *arguments, environment={}):  # noqa: B006
    """Run Python code on the release, and return what it prints. The code must succeed."""
    process = await asyncio.create_subprocess_exec(
        *program(code),
        *map(str, arguments),
        cwd=ROOT,
        env=_basic_variables() | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        out, err = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0, err.decode()
    return out.decode()


def command(terminal):
    """The same user's terminal, in which `outpost-temporal` is the release's. Closing `terminal` closes it."""
    old = copy.copy(terminal)
    old.program = module("outpost_temporal.cli")
    return old


class _ReleasedWorker(WorkerProcess):
    def __init__(self, address, config, environment):
        self.log = config.with_suffix(".log")
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*module("tests.rig.worker"), address, str(config)],
                cwd=ROOT,
                env=_basic_variables() | environment,
                stdout=log,
                stderr=log,
            )


def spawn(rig, table=None, *, environment={}, name="release", **config):  # noqa: B006
    """Run the release's worker in a process of its own. The arguments are those of `Rig.spawn`."""
    defaults = {
        "task_queue": rig.queue,
        "state_dir": rig.state,
        "heartbeat_timeout_s": 3,
        "repositories": {"shop": rig.repo.path},
        "agents": {"coder": table or rig.table()},
    }
    config = {key: value for key, value in (defaults | config).items() if value is not None}
    worker = _ReleasedWorker(rig.address, write_config(rig.folder / f"{name}.toml", config), environment)
    rig.push_async_callback(worker.stop)
    return worker
