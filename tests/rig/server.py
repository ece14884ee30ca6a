import shutil
import socket

from temporalio.testing import WorkflowEnvironment

from tests.rig import needs

# The stock dev server holds each task back for about 50 ms, and each retry for up to a second.
UNTHROTTLED = [
    "--dynamic-config-value",
    "history.transferProcessorMaxPollRPS=1000",
    "--dynamic-config-value",
    'history.timerProcessorMaxTimeShift="50ms"',
]


async def start_server(*, ui=False, port=None, database=None, dynamic_config=(), metrics_port=None):
    needs.require("temporal")
    flags = [f"--dynamic-config-value={each}" for each in dynamic_config]
    flags += [f"--metrics-port={metrics_port}"] if metrics_port else []
    return await WorkflowEnvironment.start_local(
        dev_server_existing_path=shutil.which("temporal"),
        dev_server_extra_args=[*UNTHROTTLED, *flags],
        dev_server_log_level="never",
        dev_server_database_filename=database,
        port=port,
        ui=ui,
    )


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
