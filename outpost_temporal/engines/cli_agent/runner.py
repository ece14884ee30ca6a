"""Preparing a CLI's turn: its agent, its prompt, its home, its command line and its environment."""

import copy
import dataclasses
import shlex
import uuid
from functools import partial

from outpost_temporal.adapters.contract import Adapter, Command, Turn
from outpost_temporal.adapters.credentials import credentials
from outpost_temporal.agents.cli_tool import CliTool
from outpost_temporal.agents.metering import obstacle
from outpost_temporal.domain.calls import GO_ON, RunTurn
from outpost_temporal.domain.errors import Retry
from outpost_temporal.domain.secrets import MASK
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.engines.cli_agent.bootstrap import Bootstrap, Program, release_to_bootstrap
from outpost_temporal.engines.cli_agent.forbidden import refuse_forbidden_paths
from outpost_temporal.engines.cli_agent.home import Home
from outpost_temporal.engines.cli_agent.local_metering import LocalMetering
from outpost_temporal.engines.cli_agent.metering import Metering
from outpost_temporal.engines.cli_agent.remote_metering import RemoteMetering
from outpost_temporal.engines.cli_agent.settled import EarlierDecisions
from outpost_temporal.engines.loop.scope import Scope
from outpost_temporal.host.answers import NO_ANSWER
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.local_networking import LocalNetworking
from outpost_temporal.host.remote_networking import RemoteNetworking
from outpost_temporal.store.store import lost
from outpost_temporal.store.turns import Probed, TurnRecord

UNMETERED_ORPHAN_S = 60


class Runner:
    """All that one `RunTurn` call needs, whether the CLI is the dispatch's agent or a tool of the loop."""

    def __init__(self, dispatch: LocalDispatch, call: RunTurn) -> None:
        self.dispatch = dispatch
        self.call = call
        self.name = dispatch.records.ref(call.key)
        self.agent, self.options = dispatch.config.agent, dispatch.manifest.options
        self.subagent = "/".join([*call.tool.agent, call.tool.name]) if call.tool else None
        if call.tool:
            tool = Scope(dispatch, call.tool.agent).harness.tools.get(call.tool.name)
            if not isinstance(tool, CliTool):
                raise Retry(
                    f"Tool {call.tool.name} is gone from the worker's config. Put it back, or cancel the dispatch."
                )
            deadline_s = max(1.0, min(tool.options.timeout_s, call.time_left_s or 0))
            self.agent, self.options = tool.agent, self.options.model_copy(update={"deadline_s": deadline_s})
        if not isinstance(self.agent.harness, Adapter):
            raise dispatch.config.changed_kind()
        self.adapter = self.agent.harness
        self.credentials = credentials(self.adapter, isolated=dispatch.processes.sandbox.isolated)
        self.home = Home(dispatch)
        self.earlier_decisions = EarlierDecisions(dispatch.records, call)
        self.process = dispatch.processes[f"turn-{call.key}"]
        self.process.deadline_s = self.options.deadline_s
        self.metering = self._metering()
        self._programs: dict[str, Program] = {}
        """What to run in place of the CLI's usual name, once `bootstrap` has looked."""

    def _metering(self) -> Metering | None:
        """The plan decides for the dispatch, and the config for each turn as it starts."""
        dispatch = self.dispatch
        if not dispatch.manifest.plan.uses_gateway:
            return None
        match networking := dispatch.networking:
            case RemoteNetworking():
                metering: Metering = RemoteMetering(dispatch, networking, self.call.key)
            case LocalNetworking():
                metering = LocalMetering(dispatch, networking, self.call.key)
        if metering.has_begun or self.process.started:
            return metering if metering.has_begun else None
        hindered = obstacle(self.agent, dispatch.processes.sandbox, dispatch.config.worker_environment)
        return None if hindered else metering

    @property
    def key(self) -> str | None:
        """The real API key or token."""
        variable = self.credentials.variable
        return self.dispatch.config.variable(variable).strip() if variable else None

    async def route_through_gateway(self, turn: Turn) -> Turn:
        """If the turn is metered, point the adapter at the gateway, and give the turn its token."""
        if self.metering is None or self.adapter.api is None:
            return turn
        url, token = await self.metering.begin(self.agent, self.adapter.api, self.key, self.call.allowance)
        self.adapter = copy.copy(self.adapter)
        self.adapter.options = self.adapter.options.model_copy(update={"base_url": url})
        return dataclasses.replace(turn, key=token)

    @property
    def orphan_s(self) -> float | None:
        """With no gateway, only a worker can hold the CLI to its budget, so it may not go on long without one."""
        unguarded = self.metering is None and self.call.allowance.bounds
        return UNMETERED_ORPHAN_S if unguarded and self.adapter.resumable else None

    async def record(self, name: str | None) -> TurnRecord | None:
        """The stored record of an earlier turn. None if there is no name."""
        if name and (record := await self.dispatch.records.store.get(TurnRecord, name)):
            return record
        if name:
            raise lost(name)
        return None

    async def baseline(self, earlier: TurnRecord | None) -> Tokens | None:
        """What the conversation had spent before the turn, where that is known."""
        if self.call.transcript is None:
            return Tokens()
        known = (
            await self.dispatch.records.store.get(Probed, f"{self.name}.before")
            if self.adapter.has("usage_command")
            else earlier
        )
        return known.totals if known else None

    async def empty_turns(self) -> int:
        """How many turns in a row, just before this one, ended without an answer."""
        before = self.call.transcript
        return int((before and await self.dispatch.records.store.read(f"{before}.empty")) or 0)

    async def note_empty_turns(self, count: int) -> None:
        await self.dispatch.records.store.write(f"{self.name}.empty", str(count).encode())

    async def turn(self, earlier: TurnRecord | None) -> Turn:
        """What the adapter is told about this turn."""
        dispatch, call, sandbox = self.dispatch, self.call, self.dispatch.processes.sandbox
        counts_usd = self.agent.price is None and not (self.metering or call.allowance.renewable)
        texts = await dispatch.records.prompt_texts(call.prompts, call.steers)
        if call.prompts[:1] == [GO_ON] and await self.empty_turns():
            texts[0] = NO_ANSWER
        texts += await self.earlier_decisions.as_prompts()
        if (extra := self.adapter.options.extra_instructions) and not (
            earlier or self.adapter.takes_instructions
        ):
            texts.insert(0, extra)
        return Turn(
            text="\n\n".join(texts),
            id=str(uuid.uuid5(uuid.NAMESPACE_URL, self.name)),
            workspace=str(dispatch.processes.root / "workspace" / self._folder()),
            resume=earlier.ended.conversation if earlier else None,
            fork=call.fork,
            live=sandbox.live_input and self.adapter.has("live_input"),
            isolated=sandbox.isolated,
            auth=self.credentials.auth,
            key=None if self.metering else self.key,
            usd_left=call.allowance.bounds.get("usd") if counts_usd else None,
            metered=self.metering is not None,
            egress=dispatch.networking.is_confined,
            trust_settings=dispatch.manifest.repository.trust_settings,
        )

    def _folder(self) -> str:
        """Where in the workspace it works. A tool's folder crosses history, so it comes masked."""
        if (tool := self.call.tool) is None:
            return ""
        if not MASK.search(tool.cwd):
            return tool.cwd
        return Scope(self.dispatch, tool.agent).context(str(self.call.key)).sandbox.relative(tool.cwd)

    async def prepare_home(self, turn: Turn, earlier: TurnRecord | None) -> None:
        """Install the CLI if need be, and in its private home its config and the transcript of the `earlier` turn."""
        await refuse_forbidden_paths(self.dispatch, self.adapter, turn)
        await self._bootstrap()
        if self.credentials.private_home:
            await self.home.install(self.adapter.home_files(turn))
            if earlier and earlier.files:
                await self.home.restore(earlier.files, partial(self.adapter.relocate, turn))

    async def _bootstrap(self) -> None:
        """Before each start of the CLI, since the sandbox may have been replaced since the last."""
        dispatch = self.dispatch
        if release := release_to_bootstrap(self.adapter, dispatch.processes.sandbox):
            state_dir, environment = dispatch.settings.state_dir.resolve(), self._agents_environment()
            bootstrap = Bootstrap(release, dispatch.processes, state_dir, environment, dispatch.mask)
            self._programs[release.command] = await bootstrap.program()

    def with_options(self, command: Command) -> Command:
        """Apply `binary` and `args` to a turn's command."""
        options = self.adapter.options
        arguments = [*command.arguments, *options.args]
        return dataclasses.replace(
            command, executable=options.binary or command.executable, arguments=arguments
        )

    def usage_command(self, turn: Turn, conversation: str) -> Command:
        """`binary` stands for the CLI alone, so a probe that is another program is left as it is."""
        command, binary = self.adapter.usage_command(conversation), self.adapter.options.binary
        is_the_cli = command.executable == self.adapter.request(turn).executable
        return dataclasses.replace(command, executable=binary) if binary and is_the_cli else command

    def script(self, command: Command, turn: Turn) -> str:
        """Call it after `prepare_home`, which may change the program."""
        program = self._program(command).path
        return f"cd {shlex.quote(turn.workspace)} && exec {shlex.join([program, *command.arguments])}"

    def _program(self, command: Command) -> Program:
        return self._programs.get(command.executable, Program(command.executable))

    def _agents_environment(self) -> dict[str, str]:
        return self.dispatch.config.environment | self.dispatch.config.own_environment(self.agent)

    def environment(self, command: Command, turn: Turn) -> dict[str, str]:
        environment = self._agents_environment() | dict(self._program(command).environment)
        if self.credentials.private_home:
            environment[self.adapter.home_variable] = str(self.home.path)
        if turn.key and (variable := self.adapter.key_variables.get(turn.auth, self.credentials.variable)):
            environment[variable] = turn.key
        return environment | dict(command.environment)
