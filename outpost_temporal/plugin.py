"""The plugin that makes a Temporal worker run dispatches."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import timedelta
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import structlog
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, ClientConfig
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import DataConverter, DefaultPayloadConverter
from temporalio.plugin import SimplePlugin
from temporalio.service import ConnectConfig, ServiceClient
from temporalio.worker import ReplayerConfig, Worker, WorkerConfig, WorkerDeploymentConfig, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from outpost_temporal import wire
from outpost_temporal.activities.backlog import tuner_for
from outpost_temporal.activities.handlers import Handlers
from outpost_temporal.activities.health import listen, serving_health
from outpost_temporal.activities.intake import keep_taking_issues
from outpost_temporal.activities.metrics import Exporter, exporter_unless_users
from outpost_temporal.activities.nexus_serving import joined_with, serving_nexus
from outpost_temporal.activities.reclaiming import Reclaimer, identity_on
from outpost_temporal.activities.relaying import relay_update
from outpost_temporal.activities.status import read_status
from outpost_temporal.activities.sweep import keep_sweeping
from outpost_temporal.agents.agent import Agent
from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.config import load_config
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.receiver import Notify
from outpost_temporal.host.host import Host
from outpost_temporal.host.observers import Observer
from outpost_temporal.host.settings import Settings
from outpost_temporal.sandbox.protocol import Sandbox
from outpost_temporal.workflows.coordinator import OutpostCoordinator, UnpinnedCoordinator
from outpost_temporal.workflows.delivery import OutpostNotice
from outpost_temporal.workflows.dispatch import OutpostDispatch
from outpost_temporal.workflows.late_cancel import NoteMessages
from outpost_temporal.workflows.notifying import Receivers
from outpost_temporal.workflows.parents import Parents
from outpost_temporal.workflows.pull_request.workflow import OutpostPullRequest
from outpost_temporal.workspace.repository import Repository

__all__ = ["OutpostPlugin", "PluginSettings"]

_SDK_STICKY_TIMEOUT = timedelta(seconds=10)
_log = structlog.get_logger()


class PluginSettings(TypedDict, total=False):
    """The worker's settings as keyword arguments. Each means what the same key of `outpost.toml` does."""

    task_queue: str
    state_dir: Path | str
    store: str | None
    host_timeout_s: float
    checkpoint_s: float
    capacity: int | None
    orphan_s: float
    heartbeat_timeout_s: float
    drain_s: float
    sweep_s: float
    verbose: bool
    max_history_events: int | None
    notify: Notify | Mapping[str, object] | None
    health_port: int | None
    watch_every_s: float


class OutpostPlugin(SimplePlugin):
    """Add it to a client, a worker or a replayer. A worker on its `task_queue` then runs dispatches."""

    def __init__(
        self,
        *,
        agents: Mapping[str, Agent] = {},
        repositories: Mapping[str, Repository | Path | str] = {},
        sandbox: Sandbox | None = None,
        observe: Observer | Sequence[Observer] = (),
        data_converter: DataConverter | None = None,
        **settings: Unpack[PluginSettings],
    ) -> None:
        super().__init__(
            "outpost-temporal",
            workflows=[OutpostDispatch, OutpostPullRequest, OutpostCoordinator, OutpostNotice],
            workflow_runner=_pass_through,
            activities=[read_status, relay_update],
        )
        self._converter = data_converter
        self._settings = parse(Settings, settings, "plugin settings")
        self._catalog = Catalog()
        located = {
            name: parse(Repository, repository, f"repository {name}").relative_to(Path.cwd())
            for name, repository in repositories.items()
        }
        self._catalog.add(agents, located, sandbox, notify=self._settings.notify)
        self._handlers = Handlers(self._catalog)
        self._observers = [observe] if callable(observe) else list(observe)
        self._exporter: Exporter | None = None
        self._hosting = False

    @classmethod
    def from_config(cls, path: Path | str = "outpost.toml", *, state_dir: Path | str | None = None) -> Self:
        """The plugin that the file describes. `state_dir` overrides the file's."""
        config = load_config(Path(path)).with_state_dir(state_dir)
        return cls(
            agents=config.build_agents(),
            repositories=config.repositories,
            sandbox=config.sandbox,
            observe=config.build_observers(),
            data_converter=config.build_converter(),
            **config.settings.given,
        )

    @property
    def task_queue(self) -> str:
        return self._settings.task_queue

    def configure_client(self, config: ClientConfig) -> ClientConfig:
        config["data_converter"] = self._choose_converter(config.get("data_converter"), config["plugins"])
        return super().configure_client(config)

    async def connect_service_client(
        self, config: ConnectConfig, next: Callable[[ConnectConfig], Awaitable[ServiceClient]]
    ) -> ServiceClient:
        if self._settings.health_port and (exporter := exporter_unless_users(config.runtime)):
            self._exporter, config.runtime = exporter, exporter.runtime
        return await next(config)

    def _choose_converter(self, current: DataConverter | None, plugins: Sequence[object]) -> DataConverter:
        """Keep the user's converter, but swap the SDK's payload converter for one that can carry a `Result`.

        If a later plugin brings a payload converter, the SDK's is left for it: some refuse to replace any other.
        """
        converter = current
        if converter is None or converter == DataConverter.default:
            converter = self._converter or DataConverter.default
        later = list(dropwhile(lambda plugin: plugin is not self, plugins))[1:]
        if _after(later, converter).payload_converter_class is DefaultPayloadConverter:
            return dataclasses.replace(converter, payload_converter_class=PydanticPayloadConverter)
        return converter

    def configure_replayer(self, config: ReplayerConfig) -> ReplayerConfig:
        config["data_converter"] = self._choose_converter(config.get("data_converter"), plugins=())
        self._allow_dispatching(config, config["data_converter"])
        return super().configure_replayer(config)

    def _allow_dispatching(self, config: WorkerConfig | ReplayerConfig, converter: DataConverter) -> None:
        """For the user's workflows, on any queue. The interceptor sees no error of a signal's handler."""
        parents = Parents(self.task_queue, has_codec=converter.payload_codec is not None)
        receivers = Receivers(lambda agent: self._catalog.receiver(agent) is not None)
        config["interceptors"] = [*config.get("interceptors", ()), parents, receivers, NoteMessages()]
        failures = config.get("workflow_failure_exception_types", ())
        config["workflow_failure_exception_types"] = [*failures, OutpostError]

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        self._allow_dispatching(config, config["client"].data_converter)
        if config.get("task_queue") != self.task_queue:
            config["workflow_runner"] = _pass_through(config.get("workflow_runner"))
            return config
        if self._settings.health_port and not self._hosting:
            # Find a taken port now: the SDK's `async with` hangs if a worker fails before it polls.
            listen(self._settings.health_port).close()
        config = super().configure_worker(config)
        if (deployment := config.get("deployment_config")) and deployment.use_worker_versioning:
            others = [each for each in config["workflows"] if each is not OutpostCoordinator]
            config["workflows"] = [*others, UnpinnedCoordinator]
        config["activities"] = [*config.get("activities", ()), *self._handlers.for_any_worker()]
        config["nexus_service_handlers"] = joined_with(config.get("nexus_service_handlers", ()))
        if config.get("sticky_queue_schedule_to_start_timeout") == _SDK_STICKY_TIMEOUT:
            # For this long, a dead worker's workflows go to no other.
            config["sticky_queue_schedule_to_start_timeout"] = timedelta(seconds=2)
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        if worker.task_queue != self.task_queue or self._hosting:
            return await next(worker)
        self._hosting = True
        try:
            async with self._health(worker):
                await self._host_beside(worker, next)
        finally:
            self._hosting = False

    def _health(self, worker: Worker) -> AbstractAsyncContextManager[None]:
        if port := self._settings.health_port:
            return serving_health(port, worker, self._exporter)
        return nullcontext()

    async def _host_beside(self, worker: Worker, run: Callable[[Worker], Awaitable[None]]) -> None:
        """Poll the host's own queue, the backlog and Nexus, and sweep, for as long as the user's worker runs."""
        client = worker.client
        if receiver := self._catalog.receiver():
            receiver.check()
        for name, agent in self._catalog.agents.items():
            await asyncio.to_thread(agent.prepare)
            if access := self._catalog.host_access(name):
                _log.warning(
                    f"agent {access}", agent=name, requires_approval=self._catalog.requires_approval(name)
                )
        namespace = await client.workflow_service.describe_namespace(
            DescribeNamespaceRequest(namespace=client.namespace)
        )
        host = self._handlers.host = Host(
            self._catalog, self._settings, namespace.namespace_info.id, self._observers
        )
        await host.store.check()
        _log.info("worker started", task_queue=self.task_queue, host=host.queue)
        with host.presence:
            chores = (
                keep_sweeping(client, host),
                keep_taking_issues(client, host),
                Reclaimer(client, host).run(),
            )
            tasks = [asyncio.create_task(chore) for chore in chores]
            try:
                own = self._inner_worker(
                    worker,
                    host.queue,
                    activities=self._handlers.for_this_host(),
                    max_concurrent_activities=100_000,  # Steering and stopping must never wait for a slot.
                )
                backlog = self._inner_worker(
                    worker,
                    wire.backlog_of(self.task_queue),
                    activities=self._handlers.for_the_backlog(),
                    tuner=tuner_for(host.capacity),
                )
                nexus = serving_nexus(worker, partial(self._inner_worker, worker, self.task_queue))
                async with own, backlog, nexus:
                    await run(worker)
            finally:
                for task in tasks:
                    task.cancel()
                await host.drain()

    def _inner_worker(self, worker: Worker, task_queue: str, **options: Any) -> Worker:
        # A worker inherits its client's plugins, so this one gets a client that has only their effects.
        client = worker.client.config(active_config=True)
        client["plugins"] = []
        outer = worker.config(active_config=True)
        if deployment := outer.get("deployment_config"):
            # The SDK lets workers of one connection share a task queue only if their versions differ.
            options["deployment_config"] = WorkerDeploymentConfig(
                deployment.version, use_worker_versioning=False
            )
        else:
            options["build_id"] = "host"  # Spares the SDK hashing every loaded module again.
        return Worker(
            Client(**client),
            task_queue=task_queue,
            interceptors=outer["interceptors"],
            identity=identity_on(self._handlers.host, outer["identity"] or worker.client.identity),
            max_heartbeat_throttle_interval=timedelta(seconds=self._settings.heartbeat_timeout_s / 5),
            **options,
        )


def _after(plugins: Sequence[object], converter: DataConverter) -> DataConverter:
    """The converter that these plugins will make of this one, as far as they declare it."""
    for plugin in plugins:
        if isinstance(plugin, SimplePlugin) and (change := plugin.data_converter):
            converter = change(converter) if callable(change) else change
    return converter


def _pass_through(runner: WorkflowRunner | None) -> WorkflowRunner:
    """Let users' sandboxed workflows import this package without loading it anew for each run."""
    runner = runner or SandboxedWorkflowRunner()
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    restrictions = runner.restrictions.with_passthrough_modules(
        "outpost_temporal", "pydantic_core", "annotated_types"
    )
    return dataclasses.replace(runner, restrictions=restrictions)
