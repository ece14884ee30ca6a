"""A real S3 server on loopback."""

import asyncio
import json
import subprocess

from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.rig import needs
from tests.rig.server import free_port
from tests.rig.waiting import until

WEED = needs.TOOLS / "s3/bin/weed"
_SERVICES = ("master", "volume", "filer", "s3")


class S3:
    url = "s3://outpost/team"

    def __init__(self, folder):
        needs.require("s3")
        self._folder = folder
        (folder / "s3").mkdir()
        credentials = [{"accessKey": "dummy", "secretKey": "dummy-secret"}]
        identities = [
            {"name": "worker", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        self._ports = {
            f"{service}.{port}": free_port() for service in _SERVICES for port in ("port", "port.grpc")
        }
        self.environment = {
            "AWS_ENDPOINT": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_ALLOW_HTTP": "true",
        }

    async def __aenter__(self):
        flags = [
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-dir=s3",
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
        ]
        flags += [
            "-master.telemetry=false",
            "-master.raftHashicorp",
            "-master.volumeSizeLimitMB=16",
            "-volume.max=100",
        ]
        flags += [f"-{name}={port}" for name, port in self._ports.items()]
        with (self._folder / "s3.log").open("wb") as log:
            self.process = subprocess.Popen(
                [WEED, "server", *flags], cwd=self._folder, stdout=log, stderr=log
            )
        try:
            await until(self._takes_writes)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_):
        self.process.kill()
        await asyncio.to_thread(self.process.wait)

    async def _takes_writes(self):
        assert self.process.poll() is None, (self._folder / "s3.log").read_text()[-2000:]
        options = {
            name.lower(): value for name, value in self.environment.items() if name != "AWS_ALLOW_HTTP"
        }
        bucket = S3Store(
            "outpost", client_options={"allow_http": True}, retry_config={"max_retries": 0}, **options
        )
        try:
            return await bucket.put_async("ready", b"yes")  # An admin's first write makes the bucket.
        except (BaseError, OSError):
            await asyncio.sleep(0.2)
            return False
