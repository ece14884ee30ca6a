"""`dev` and `worker`."""

import asyncio

from outpost_temporal.cli.embedded.folder import Folder
from outpost_temporal.cli.embedded.pair import LINGER_S, Pair
from outpost_temporal.cli.embedded.server import USUAL_PORT, is_free
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.place import DEFAULT_CONFIG, config_file, config_of
from outpost_temporal.cli.terminal import show
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.serve import configured_connection, serve


async def worker(place: PlaceFlags, port: int | None) -> None:
    config = config_file(place) or DEFAULT_CONFIG
    if "target_host" not in configured_connection():
        await dev(PlaceFlags(config, place.state_dir), port)
    elif port:
        raise OutpostError("configuration", "--port is for the embedded server, and an address is set.")
    else:
        await serve(config, place.state_dir)


async def dev(place: PlaceFlags, port: int | None) -> None:
    config = config_of(place)
    folder = Folder(config.settings.state_dir)
    try:
        # A pair that only lingers is about to go.
        async with asyncio.timeout(2 * LINGER_S):
            lock = await folder.lock()
    except TimeoutError:
        raise OutpostError(
            "conflict",
            f"An embedded worker already serves {folder.state}. Let it finish, or give another --state-dir.",
        ) from None
    if port and not is_free(port):
        raise OutpostError("conflict", f"Port {port} is in use. Give another --port.")
    with lock:
        async with Pair(folder, port or USUAL_PORT) as pair:
            await pair.registry.serve_config(config)
            show(f"Temporal:   {pair.server.address}")
            show(f"UI:         {pair.server.ui}")
            show(f"Task queue: {config.settings.task_queue}")
            await pair.run(until_idle=False)
