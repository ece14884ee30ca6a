"""`gateway`."""

import os

import structlog

from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.agents.metering import key_variable, upstream_of
from outpost_temporal.agents.pricing import priced
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.place import config_of
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.gateway.records import Handover
from outpost_temporal.gateway.shared_server import Keys, SharedGateway
from outpost_temporal.network import Proxies, certificates
from outpost_temporal.sandbox.capabilities import gateway_address
from outpost_temporal.serve import set_up_logs, stop_on_signals

_log = structlog.get_logger()


async def gateway(place: PlaceFlags, host: str, port: int, metrics_port: int | None) -> None:
    set_up_logs()
    stopping, config, catalog = stop_on_signals(), config_of(place), Catalog()
    if config.settings.store is None:
        raise OutpostError(
            "configuration", "The gateway keeps allowances and spend in a shared store. Set `store`."
        )
    catalog.add(config.build_agents(), {}, config.sandbox)
    keys, store = _keys(catalog), config.settings.open_store()
    await store.check()
    priced(None, "", Tokens())  # Loads the price list now, and not during a request.
    network = Handover(name="", proxies=Proxies.of(os.environ), certificates=certificates(os.environ))
    async with SharedGateway(store, keys, network).listening(host, port, metrics_port):
        _log.info("gateway started", host=host, port=port)
        await stopping.wait()
        _log.info("gateway stopping")


def _keys(catalog: Catalog) -> Keys:
    """Those of the agents whose sandboxes use this gateway."""
    keys = {}
    for name, agent in catalog.agents.items():
        for each in agent.family if gateway_address(sandbox := catalog.sandbox(name)) else ():
            if upstream := upstream_of(each, os.environ):
                variable = key_variable(each, sandbox)
                if variable and not os.environ.get(variable):
                    raise OutpostError(
                        "configuration", f"Agent {name} needs {variable}, which the gateway lacks. Set it."
                    )
                keys[upstream, variable] = os.environ[variable].strip() if variable else None
    return keys
