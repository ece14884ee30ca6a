"""`doctor`. Each check returns what it found, or raises with the remedy."""

import asyncio
import copy
import re
import shlex
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Awaitable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import typer
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DescribeNamespaceRequest,
    DescribeTaskQueueRequest,
    GetSystemInfoRequest,
)
from temporalio.client import Client
from temporalio.service import RPCError

from outpost_temporal.adapters.contract import Adapter
from outpost_temporal.agents.catalog import Catalog
from outpost_temporal.cli import live_checks
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.place import command_line, config_of
from outpost_temporal.cli.protocol.checks import CliChecks, binary_of
from outpost_temporal.cli.protocol.route import install_relay
from outpost_temporal.cli.protocol.tested import find_tested
from outpost_temporal.cli.terminal import show, show_json
from outpost_temporal.config import Config
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.domain.receiver import Receiver
from outpost_temporal.domain.request import Branch
from outpost_temporal.domain.text import digest, line
from outpost_temporal.engines.cli_agent.bootstrap import Bootstrap, release_to_bootstrap
from outpost_temporal.files import remove_tree
from outpost_temporal.sandbox.capabilities import NeedsService
from outpost_temporal.sandbox.output import Completed, complete
from outpost_temporal.sandbox.process import Launch
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.serve import configured_connection, connect, silent_runtime
from outpost_temporal.workspace.git import git

_SERVER = (1, 31)  # Standalone activities.
_WORKER_GIT = (2, 33)  # `rev-list --no-commit-header`.
_SANDBOX_GIT = (2, 29)  # `for-each-ref` with `--no-merged` twice.
# A live worker polls anew each minute, and the server lists a dead one for five.
_POLLED_WITHIN = timedelta(seconds=90)
_PATIENCE = timedelta(seconds=10)


async def doctor(place: PlaceFlags, *, json: bool, live: bool = False) -> None:
    examination = _Examination(place, quiet=json, live=live)
    await examination.run()
    healthy = all(finding["ok"] for finding in examination.findings)
    if json:
        show_json({"ok": healthy, "checks": examination.findings})
    if not healthy:
        raise typer.Exit(1)


class _Examination:
    """A check is left out when one that it depends on has failed."""

    _config: Config
    _client: Client | None = None

    def __init__(self, place: PlaceFlags, *, quiet: bool, live: bool) -> None:
        self._live = live
        self.findings: list[dict[str, str | bool]] = []
        self._place = place
        self._quiet = quiet
        self._catalog = Catalog()

    async def run(self) -> None:
        if not await self._check("config", self._load()):
            return
        await self._check("temporal", self._server())
        if self._client:
            await self._check(
                "workers", _workers(self._client, self._config.settings.task_queue, self._place)
            )
        has_git = await self._check("git", _worker_git())
        if receiver := self._catalog.receiver():
            await self._check("notify", _notify(receiver))
        if self._live and not self._config.agents:
            await self._check("live", _no_agents())
        if not (self._config.agents or self._config.repositories):
            return
        if not await self._check("state", self._state()):
            return
        if self._config.settings.store:
            await self._check("store", self._store())
        for name in self._catalog.repositories if has_git else ():
            await self._check(f"repository {name}", self._repository(name))
        sandboxes = {name: self._catalog.sandbox(name) for name in self._catalog.agents}
        services = {each.service: each for each in sandboxes.values() if isinstance(each, NeedsService)}
        up = {service: await self._check(service, each.check_service()) for service, each in services.items()}
        for name, sandbox in sandboxes.items():
            has_keys = await self._check(f"agent {name} variables", self._variables(name))
            if not isinstance(sandbox, NeedsService) or up[sandbox.service]:
                await self._sandbox(name)
            if self._live and has_keys:
                await self._use_for_real(name)

    async def _use_for_real(self, name: str) -> None:
        agent = self._catalog.agents[name]
        if isinstance(agent.harness, Adapter):
            await self._check(f"agent {name} live", live_checks.run_cli(self._config, name))
            return
        # Subagents and routing may bring more models.
        for provider, model in dict.fromkeys(
            (each.provider, model) for each, model in agent.harness.family(agent.model)
        ):
            asking = live_checks.ask_model(agent, provider, model, self._catalog.environ(name))
            await self._check(f"agent {name} live", asking)

    async def _check(self, name: str, check: Awaitable[str]) -> bool:
        try:
            ok, detail = True, await check
        except (OutpostError, Retry) as error:
            ok, detail = False, str(error)
        except RPCError as error:
            ok, detail = False, f"Temporal answered: {error.message}. Check the server and the credentials."
        detail = line(self._catalog.masker()(detail), 2000)
        self.findings.append({"name": name, "ok": ok, "detail": detail})
        if not self._quiet:
            show(f"{'ok  ' if ok else 'FAIL'}  {name}: {detail}", "" if ok else "red")
        return ok

    async def _load(self) -> str:
        config = self._config = config_of(self._place)
        self._catalog.add(
            config.build_agents(), config.repositories, config.sandbox, notify=config.settings.notify
        )
        config.build_converter()
        config.build_observers()
        for agent in self._catalog.agents.values():
            await asyncio.to_thread(agent.prepare)
        return f"agents: {len(config.agents)}, repositories: {len(config.repositories)}"

    async def _server(self) -> str:
        connection = configured_connection()
        if "target_host" not in connection:
            return f"no address is set, so commands start their own: {await asyncio.to_thread(_embedded)}"
        client = self._client = await connect(connection, runtime=silent_runtime())
        service = client.workflow_service
        system = await service.get_system_info(GetSystemInfoRequest(), timeout=_PATIENCE)
        version = _at_least(_SERVER, system.server_version, "The server")
        namespace = await service.describe_namespace(
            DescribeNamespaceRequest(namespace=client.namespace), timeout=_PATIENCE
        )
        if not namespace.namespace_info.capabilities.standalone_activities:
            raise _failure(
                "Standalone activities are off, and events are read through them. "
                "Set activity.enableStandalone in the server's dynamic config."
            )
        return f"{version} at {connection['target_host']}, namespace {client.namespace}"

    async def _state(self) -> str:
        state = self._config.settings.state_dir
        try:
            state.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=state).close()
        except OSError as error:
            raise _failure(
                f"{state} cannot be written: {error.strerror}. "
                "Run this as the worker's user, or set another state_dir."
            ) from None
        return str(state)

    async def _store(self) -> str:
        await self._config.settings.open_store().check()
        return "it can be written"

    async def _repository(self, name: str) -> str:
        repository = self._catalog.repositories[name]
        if problem := self._catalog.missing_token(repository):
            raise _failure(problem)
        if "*" in name:
            return "a pattern, so nothing was fetched"
        source = self._catalog.source(repository, self._config.settings.mirrors)
        await source.verify()
        return f"HEAD is {(await source.base(Branch())).commit[:12]}"

    async def _variables(self, agent: str) -> str:
        if problem := self._catalog.missing_variable(agent):
            raise _failure(problem)
        names = self._catalog.variables(agent)
        return f"set: {', '.join(names)}" if names else "it needs none"

    async def _sandbox(self, agent: str) -> None:
        """Open it as a dispatch would, in the state folder, which shows that an engine can see that."""
        name = f"doctor-{uuid.uuid4().hex[:12]}"
        site = Site(name, self._config.settings.state_dir / name)
        processes = Processes(self._catalog.sandbox(agent), site, orphan_s=60)
        site.root.mkdir(mode=0o700)
        try:
            if await self._check(f"agent {agent} sandbox", self._open(processes, agent)):
                await self._check(f"agent {agent} git", self._sandbox_git(processes))
                for number, each in enumerate(self._catalog.agents[agent].family):
                    if isinstance(adapter := each.harness, Adapter):
                        label = f"agent {agent} CLI tool {number}" if number else f"agent {agent}"
                        await self._cli(label, processes, adapter)
        finally:
            await processes.uninstall()
            await remove_tree(site.root)

    async def _cli(self, label: str, processes: Processes, adapter: Adapter) -> None:
        if release := release_to_bootstrap(adapter, processes.sandbox):
            state_dir, mask = self._config.settings.state_dir, self._catalog.masker()
            bootstrap = Bootstrap(release, processes, state_dir, {}, mask)
            adapter = copy.copy(adapter)
            if not await self._check(f"{label} bootstrap", _bootstrap(bootstrap, adapter)):
                return
        is_found = await self._check(f"{label} binary", self._binary(processes, adapter))
        if not is_found or _is_in_repository(adapter) or (tested := find_tested(adapter)) is None:
            return
        checks = CliChecks(adapter, tested, processes, self._catalog.masker())
        if tested.rehearsal:
            await self._check(f"{label} protocol", checks.protocol(tested.rehearsal))
        await self._check(f"{label} version", checks.version())

    async def _open(self, processes: Processes, agent: str) -> str:
        if any(isinstance(each.harness, Adapter) for each in self._catalog.agents[agent].family):
            await install_relay(processes, self._config.settings.state_dir / "gateway")
        await processes.install()
        sandbox = processes.sandbox
        if access := self._catalog.host_access(agent):
            return f"the host, so it {access}"
        return sandbox.description if isinstance(sandbox, NeedsService) else "the host"

    async def _sandbox_git(self, processes: Processes) -> str:
        done = await self._run(processes, "git", "git --version")
        if done.exit_code:
            raise _failure(f"git does not run in the sandbox ({line(done.output)}). Install it there.")
        return _at_least(_SANDBOX_GIT, done.stdout, "The sandbox's git")

    async def _binary(self, processes: Processes, adapter: Adapter) -> str:
        binary = binary_of(adapter)
        if _is_in_repository(adapter):
            return f"{binary} is in the repository, so it was not looked for"
        # It is not run here: an unknown CLI might take `--version` for a prompt.
        script = f'path=$(command -v {shlex.quote(binary)}) && test -x "$path" && echo "$path"'
        done = await self._run(processes, f"binary-{digest(binary)}", script)
        if done.exit_code:
            raise _failure(f"There is no program {binary} where the agent runs. Install it, or set `binary`.")
        return done.stdout

    async def _run(self, processes: Processes, key: str, script: str) -> Completed:
        return await complete(processes[key], Launch(script, deadline_s=30), self._catalog.masker(), 1000)


async def _workers(client: Client, queue: str, place: PlaceFlags) -> str:
    request = DescribeTaskQueueRequest(namespace=client.namespace, task_queue=TaskQueue(name=queue))
    pollers = (await client.workflow_service.describe_task_queue(request, timeout=_PATIENCE)).pollers
    since = datetime.now(UTC) - _POLLED_WITHIN
    names = sorted(poller.identity for poller in pollers if poller.last_access_time.ToDatetime(UTC) > since)
    if not names:
        raise _failure(f"None polls task queue {queue!r}. Start one with `{command_line(place, 'worker')}`.")
    return f"{len(names)} on task queue {queue!r}: {', '.join(names)}"


async def _bootstrap(bootstrap: Bootstrap, adapter: Adapter) -> str:
    """Install the CLI as a dispatch would, and point `adapter` at it for the checks that follow."""
    release, program = bootstrap.release, (await bootstrap.program()).path
    adapter.options = adapter.options.model_copy(update={"binary": program, "bootstrap": False})
    if program == release.command:
        return f"the image has {program}, so nothing was installed"
    return f"{release.command} {release.version} was installed, and is in the worker's cache"


async def _notify(receiver: Receiver) -> str:
    receiver.check()
    notify = receiver.notify
    signed = f"signed with {notify.secret_env}" if notify.secret_env else "unsigned"
    return f"to {notify.url_env}, {signed}, on {', '.join(notify.on)}; nothing was sent"


async def _no_agents() -> str:
    raise _failure(
        "No agent is configured, so none was tried. Run `outpost-temporal init`, or give a --config."
    )


async def _worker_git() -> str:
    return _at_least(_WORKER_GIT, await git(Path("/"), "--version"), "git")


def _is_in_repository(adapter: Adapter) -> bool:
    binary = binary_of(adapter)
    return "/" in binary and not binary.startswith("/")


def _embedded() -> str:
    if (binary := shutil.which("temporal")) is None:
        return "the SDK's download"
    printed = subprocess.run([binary, "--version"], capture_output=True, text=True).stdout
    return f"{_at_least(_SERVER, printed.partition('Server')[2], f'The server in {binary}')}, from {binary}"


def _at_least(needed: tuple[int, int], text: str, what: str) -> str:
    """The first version in `text`, if it is new enough."""
    found = re.search(r"(\d+)\.(\d+)[.\d]*", text)
    if not found or (int(found[1]), int(found[2])) < needed:
        version = f"version {found[0]}" if found else "of an unknown version"
        raise _failure(f"{what} is {version}. Upgrade it to {needed[0]}.{needed[1]} or later.")
    return found[0]


def _failure(message: str) -> OutpostError:
    return OutpostError("configuration", message)
