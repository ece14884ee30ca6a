"""A worker in a process of its own. As a script, this file is that process."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import ActivityInboundInterceptor, Interceptor, Worker

from outpost_temporal import OutpostPlugin

ROOT = Path(__file__).parents[2]


def toml(value):
    match value:
        case dict():
            return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(toml, value)) + "]"
        case Path():
            return json.dumps(str(value), ensure_ascii=False)
    return json.dumps(value, ensure_ascii=False)


def write_config(path, config):
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in config.items()))
    return path


class WorkerProcess:
    def __init__(self, address, config, environment):
        self.log = config.with_suffix(".log")
        basics = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "tests.rig.worker", address, str(config)],
                cwd=ROOT,
                env=basics | environment,
                stdout=log,
                stderr=log,
            )

    async def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return await asyncio.to_thread(self.process.wait)


class _Dying(ActivityInboundInterceptor):
    """Kills the worker once the activity named in DIE_AFTER has done its work, before Temporal hears."""

    async def execute_activity(self, input):
        output = await super().execute_activity(input)
        if activity.info().activity_type == os.environ.get("DIE_AFTER"):
            os.kill(os.getpid(), signal.SIGKILL)
        return output


class _Mortal(Interceptor):
    def intercept_activity(self, next):
        return _Dying(next)


async def _serve(address, config):
    plugin = OutpostPlugin.from_config(config)
    client = await Client.connect(address, plugins=[plugin])
    worker = Worker(client, task_queue=plugin.task_queue, interceptors=[_Mortal()], build_id="test")
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    running = asyncio.create_task(worker.run())
    await asyncio.wait([running, asyncio.create_task(stopping.wait())], return_when=asyncio.FIRST_COMPLETED)
    if not running.done():
        await worker.shutdown()
    await running


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
