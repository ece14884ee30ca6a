"""Running a worker as a program: its logs, its connection, and how it stops."""

import asyncio
import functools
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import structlog
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.exceptions import ApplicationError
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import line

if TYPE_CHECKING:
    from temporalio.worker import Worker

__all__ = ["run_worker"]

_CONNECT_TIMEOUT_S = 10
_log = structlog.get_logger()


def run_worker(
    config: Path | str, *, workflows: Sequence[type] = (), activities: Sequence[Callable[..., Any]] = ()
) -> None:
    """Serve the config, and your own workflows and activities, until SIGTERM or SIGINT.

    The connection comes from the SDK's `envconfig`, and is localhost:7233 by default.
    `OUTPOST_STATE_DIR` overrides the state folder, as it does for the commands.
    """
    try:
        asyncio.run(serve(config, os.environ.get("OUTPOST_STATE_DIR"), workflows, activities))
    except OutpostError as error:
        sys.exit(f"error: {line(error.message, 2000)}")


async def serve(
    config: Path | str,
    state_dir: Path | str | None,
    workflows: Sequence[type] = (),
    activities: Sequence[Callable[..., Any]] = (),
) -> None:
    # Each command imports this module for its connection, and only a worker needs these.
    from temporalio.worker import Worker

    from outpost_temporal.plugin import OutpostPlugin

    set_up_logs()
    stopping = stop_on_signals()
    plugin = OutpostPlugin.from_config(config, state_dir=state_dir)
    client = await connect(configured_connection(), plugins=[plugin])
    worker = Worker(client, task_queue=plugin.task_queue, workflows=workflows, activities=activities)
    await work_until(stopping, worker)


async def work_until(stopping: asyncio.Event, worker: "Worker") -> None:
    running, told = asyncio.create_task(worker.run()), asyncio.create_task(stopping.wait())
    await asyncio.wait([running, told], return_when=asyncio.FIRST_COMPLETED)
    told.cancel()
    if not running.done():
        _log.info("worker stopping", task_queue=worker.task_queue)
        # `shutdown` never returns if the worker fails before it polls.
        shutdown = asyncio.create_task(worker.shutdown())
        running.add_done_callback(lambda _: shutdown.cancel())
    await running


def stop_on_signals() -> asyncio.Event:
    """An event that the first SIGTERM or SIGINT sets. A second one ends the process at once."""
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()

    def stop(number: signal.Signals) -> None:
        stopping.set()
        signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop, number)
    return stopping


def configured_connection() -> ClientConnectConfig:
    """What the `TEMPORAL_` variables and the profile say. It has no `target_host` unless they do."""
    try:
        return ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError) as error:
        raise OutpostError(
            "configuration",
            f"The Temporal settings cannot be read ({line(str(error), 300)}). "
            "Correct the TEMPORAL_ variables, or the profile.",
        ) from None


async def connect(connection: ClientConnectConfig, **options: Any) -> Client:
    """A client whose server and namespace are known to be there."""
    options = {"target_host": "localhost:7233", **connection, **options}
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT_S):
            client = await Client.connect(**options)
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=client.namespace)
            )
            return client
    except RPCError as error:
        problem = f"refused: {line(error.message, 300)} Check TEMPORAL_NAMESPACE and the credentials."
    except (RuntimeError, ValueError, TimeoutError) as error:
        cause = "connection refused" if "ConnectionRefused" in str(error) else line(str(error), 300)
        problem = f"cannot be reached ({cause or 'no answer'}). Start it, or correct TEMPORAL_ADDRESS."
    raise OutpostError("configuration", f"The Temporal server at {options['target_host']} {problem}")


@functools.cache
def silent_runtime() -> Runtime:
    """For a command's client. The SDK's own runtime logs its retries to stdout, which is for the result."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


def set_up_logs(level: int = logging.INFO) -> None:
    """Send structlog's and the standard library's logs to stderr, in one format."""
    context: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    # The default formatter prints each frame's variables, and some of those are keys.
    renderer = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
    )
    structlog.configure(
        processors=[*context, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=context))
    handler.addFilter(_without_expected_tracebacks)
    logging.basicConfig(handlers=[handler], level=logging.WARNING)


def _without_expected_tracebacks(record: logging.LogRecord) -> bool:
    """An activity that raises `ApplicationError` means to, and a retry has logged its own reason."""
    error = record.exc_info[1] if record.exc_info else None
    if not isinstance(error, ApplicationError):
        return True
    record.msg, record.args, record.exc_info = f"{record.getMessage()}: {line(str(error), 500)}", (), None
    return error.type != "retry"
