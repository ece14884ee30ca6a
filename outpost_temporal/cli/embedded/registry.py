"""All that the embedded worker serves. Registrations are on disk, and their variables only in memory."""

import asyncio
import os
from collections.abc import Mapping

import structlog
from pydantic import ValidationError

from outpost_temporal.cli.embedded.folder import Folder
from outpost_temporal.cli.embedded.protocol import Offer
from outpost_temporal.cli.embedded.queue import Queue
from outpost_temporal.cli.embedded.registration import Registration
from outpost_temporal.config import Config
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.files import write_atomically
from outpost_temporal.sandbox.host import basics

_log = structlog.get_logger()


class Registry:
    def __init__(self, folder: Folder) -> None:
        self.queues: dict[str, Queue] = {}
        self._folder = folder
        self._lacking: dict[str, Registration] = {}

    @property
    def wanted(self) -> list[str]:
        return sorted({name for registration in self._lacking.values() for name in registration.variables})

    async def serve_config(self, config: Config) -> None:
        """Serve its entries under their own names, with this process's variables."""
        queue = self._queue(config)
        await queue.add(config, os.environ)
        queue.catalog.own = config

    async def restore(self) -> None:
        """Serve what an earlier worker did, as far as this process's own variables allow."""
        for path in sorted(self._folder.registrations.glob("*.json")):
            try:
                registration = Registration.model_validate_json(path.read_bytes())
                await self._add(registration, os.environ)
            except (OutpostError, ValidationError) as error:
                _log.warning("registration not restored", file=path.name, error=str(error))

    async def accept(self, offer: Offer) -> None:
        registration = offer.registration
        if (settings := registration.config().settings).task_queue not in self.queues:
            await settings.open_store().check()  # Once it is a queue's, it would stop the worker.
        await self._add(registration, offer.environ)
        if registration.agent:
            path = self._folder.registrations / f"{registration.name}.json"
            data = registration.model_dump_json().encode()
            await asyncio.to_thread(write_atomically, path, data, durable=True)
        for earlier in list(self._lacking.values()):
            if await asyncio.to_thread(earlier.is_met_by, offer.environ):
                await self._add(earlier, offer.environ)

    def forget(self) -> None:
        """For when no dispatch is left that could need a registration."""
        self._lacking.clear()
        for path in self._folder.registrations.iterdir():
            path.unlink()

    async def _add(self, registration: Registration, offered: Mapping[str, str]) -> None:
        config, environ = registration.config(), basics(offered)
        met = await asyncio.to_thread(registration.is_met_by, offered)
        if met:
            environ |= {name: offered[name] for name in registration.variables}
        await self._queue(config).add(config, environ)
        if met:
            self._lacking.pop(registration.name, None)
        else:
            self._lacking[registration.name] = registration

    def _queue(self, config: Config) -> Queue:
        name = config.settings.task_queue
        if name not in self.queues:
            self.queues[name] = Queue(config)
        if (converter := self.queues[name].converter) != config.data_converter:
            raise OutpostError(
                "configuration",
                f"The embedded worker serves task queue {name!r} with data_converter {converter or 'unset'}. "
                "Give the --config that has it, or set another task_queue.",
            )
        return self.queues[name]
