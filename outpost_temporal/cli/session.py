"""A command's connection to Temporal, be it the user's server or the embedded one."""

import asyncio
import os
import uuid
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self, TypeVar

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import ActivityFailureError, Client, WorkflowExecution, WorkflowQueryFailedError
from temporalio.common import RetryPolicy
from temporalio.converter import DataConverter
from temporalio.envconfig import ClientConnectConfig
from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal import wire
from outpost_temporal.cli.choice import Choice
from outpost_temporal.cli.embedded import standby
from outpost_temporal.cli.embedded.folder import Folder
from outpost_temporal.cli.embedded.link import Link, attach
from outpost_temporal.cli.embedded.registration import Registration
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.place import command_line, config_of
from outpost_temporal.cli.removed import Removed
from outpost_temporal.cli.terminal import say
from outpost_temporal.client import UNANSWERED, Outpost, Run
from outpost_temporal.config import Config
from outpost_temporal.domain.budget import Budget
from outpost_temporal.domain.calls import Address, Call, Output
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.result import Status
from outpost_temporal.domain.text import line
from outpost_temporal.files import write_atomically
from outpost_temporal.serve import configured_connection, connect, silent_runtime
from outpost_temporal.wire.standalone import run_standalone

T = TypeVar("T")

_PATIENCE = timedelta(seconds=8)
_NO_DISPATCH = Address(name="none")


def remembered(config: Config, id: str) -> Registration | None:
    """What the dispatch `id` was started with, if a command started it on this state folder's embedded worker."""
    path = Folder(config.settings.state_dir).dispatch(id)
    return Registration.model_validate_json(path.read_bytes()) if path.exists() else None


class Session:
    """While it is open, the embedded pair stays up. A `connection` with no address means that pair."""

    client: Client

    def __init__(
        self,
        place: PlaceFlags,
        config: Config,
        connection: ClientConnectConfig,
        choice: Choice | None = None,
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        self.place = place
        self.config = config
        self.removed = Removed(config.settings.state_dir)
        self.task_queue = config.settings.task_queue
        self.registration = Registration.of(config, choice or Choice(), environ)
        self.link: Link | None = None
        self._folder = Folder(config.settings.state_dir)
        self._converter = config.build_converter() or DataConverter.default
        self._connection = connection
        self._environ = environ

    @classmethod
    def at(cls, place: PlaceFlags) -> Self:
        return cls(place, config_of(place), configured_connection())

    def remember(self, id: str, budget: Budget | None = None) -> None:
        if self.link:
            asked = budget.model_dump(mode="json", exclude_unset=True) if budget else None
            registration = self.registration.model_copy(update={"budget": asked})
            write_atomically(self._folder.dispatch(id), registration.model_dump_json().encode())

    def remembered(self, id: str) -> Registration | None:
        return remembered(self.config, id) if self.link else None

    def forget(self, id: str) -> None:
        if self.link:
            self._folder.dispatch(id).unlink(missing_ok=True)

    async def __aenter__(self) -> Self:
        await self.connect()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self.link:
            self.link.close()
        if isinstance(error, RPCError | WorkflowQueryFailedError):
            raise OutpostError("process", f"Temporal answered: {line(error.message, 500)}") from None

    async def connect(self) -> None:
        connection = self._connection
        if "target_host" not in connection:
            if self.link:
                self.link.close()
            self.link = await attach(self._folder, self.registration, self._environ)
            connection = {"target_host": self.link.welcome.address}
            for name in self.link.lacking:
                say(f"The worker restarted, and lacks {name}. Run any command where it is set as before.")
        standby.dismiss()
        self.client = await connect(connection, data_converter=self._converter, runtime=silent_runtime())

    @property
    def outpost(self) -> Outpost:
        return Outpost(self.client, task_queue=self.task_queue)

    def hint(self, *words: str) -> str:
        return command_line(self.place, *words)

    async def describe(self, id: str) -> WorkflowExecution | None:
        """The latest run with this id, if the server has one."""
        try:
            described = await self.client.get_workflow_handle(id).describe()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
            return None
        return None if self.removed.has(described) else described

    def no_dispatch(self, id: str) -> OutpostError:
        if self.remembered(id):
            return OutpostError(
                "configuration",
                f"Dispatch {id} has ended, and the server no longer has it. `reply` and `rm` still take it.",
            )
        where = f"in {self._folder.state}" if self.link else f"at {self._connection['target_host']}"
        return OutpostError(
            "configuration",
            f"There is no dispatch {id!r} {where}. Check the id, --state-dir and TEMPORAL_ADDRESS.",
        )

    async def is_running(self, id: str) -> bool:
        """Raises unless there is such a dispatch."""
        if (described := await self.describe(id)) is None:
            raise self.no_dispatch(id)
        if described.workflow_type != wire.WORKFLOW_TYPE:
            raise OutpostError("configuration", f"{id!r} is a {described.workflow_type}, not a dispatch.")
        self.task_queue = described.task_queue
        return described.close_time is None

    async def running(self, id: str) -> Run[Any]:
        if not await self.is_running(id):
            raise OutpostError("conflict", f"Dispatch {id} has ended. See how: {self.hint('result', id)}")
        return self.outpost.attach(id)

    async def peek(self, id: str) -> Status | None:
        """The dispatch's status, unless no worker answers."""
        try:
            async with asyncio.timeout(_PATIENCE.total_seconds()):
                return await self.outpost.attach(id).status()
        except TimeoutError:
            return None
        except RPCError as error:
            if error.status in UNANSWERED:
                return None
            raise

    async def status(self, id: str) -> Status:
        if status := await self.peek(id):
            return status
        raise self.no_worker()

    async def ask(
        self,
        call: Call[Output],
        address: Address = _NO_DISPATCH,
        *,
        host: str | None = None,
        patience_s: float = 15,
    ) -> Output:
        """Run a standalone activity on `host`, or on any worker. It adds nothing to a dispatch's history."""
        queue = host or self.task_queue
        try:
            return await run_standalone(
                self.client,
                call,
                address,
                id=f"outpost-command-{uuid.uuid4()}",
                task_queue=queue,
                schedule_to_start_timeout=timedelta(seconds=patience_s),
                start_to_close_timeout=timedelta(minutes=5),
                heartbeat_timeout=timedelta(seconds=20),
                retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=1), maximum_attempts=4),
            )
        except ActivityFailureError as failure:
            raise wire.from_failure(failure.cause) or OutpostError(
                "timeout",
                f"The worker on {queue} did not answer ({line(str(failure.cause), 300)}). "
                "Start it, or upgrade it if it is older than this command.",
            ) from None

    async def require_worker(self) -> None:
        """Give a worker that is just starting a moment to poll."""
        request = DescribeTaskQueueRequest(
            namespace=self.client.namespace, task_queue=TaskQueue(name=self.task_queue)
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE.total_seconds()):
                while not (await self.client.workflow_service.describe_task_queue(request)).pollers:
                    await asyncio.sleep(0.2)
                return
        raise self.no_worker()

    def no_worker(self) -> OutpostError:
        return OutpostError(
            "timeout",
            f"No worker answers on task queue {self.task_queue!r}. "
            f"Start one with `{self.hint('worker')}`, or give the --config that has its task_queue. "
            "If one is running, it may be too old for this dispatch: see its log.",
        )

    async def lasting(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Do `work`. Whenever the embedded worker dies meanwhile, bring it back and begin again."""
        while self.link:
            working, lost = asyncio.create_task(work()), asyncio.create_task(self.link.lost())
            try:
                await asyncio.wait([working, lost], return_when=asyncio.FIRST_COMPLETED)
                if working.done() and not (lost.done() and working.exception()):
                    return working.result()
            finally:
                working.cancel()
                lost.cancel()
                await asyncio.wait([working, lost])
            say("\nThe embedded worker stopped. Starting another.", "yellow")
            await self.connect()
        return await work()
