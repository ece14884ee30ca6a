"""The `Metering` of a turn on the worker's machine, through the state folder's own gateway."""

from outpost_temporal.agents.agent import Agent
from outpost_temporal.engines.cli_agent.metering import Metering
from outpost_temporal.gateway.link import Attachment, running
from outpost_temporal.gateway.records import Grant
from outpost_temporal.gateway.spend import SpendFile
from outpost_temporal.host.dispatch import LocalDispatch
from outpost_temporal.host.local_networking import LocalNetworking


class LocalMetering(Metering):
    def __init__(self, dispatch: LocalDispatch, networking: LocalNetworking, key: int) -> None:
        self._spend = dispatch.site.root / f"effects/{key}.spend"
        super().__init__(dispatch, key, SpendFile(self._spend), dispatch.site.root / f"effects/{key}.gateway")
        self._networking = networking
        self._folder = networking.folder
        self._attachment = Attachment(self._folder, sibling=networking.door is not None)

    async def _grant(self) -> Grant | None:
        return self._folder.read(Grant, self._name)

    async def _put_grant(self, grant: Grant | None) -> None:
        if grant:
            self._folder.write(self._name, grant)
        else:
            self._folder.delete(Grant, self._name)

    async def _start(self, grant: Grant, agent: Agent, key: str | None) -> tuple[str, str]:
        await self._put_grant(grant.model_copy(update={"door": self._networking.door, "spend": self._spend}))
        hello = await self._attachment.hand_over(await self._networking.handover(self._name, key))
        host, port = self._networking.gateway or ("127.0.0.1", hello.port)
        return f"http://{host}:{port}", hello.instance

    async def _running_gateway(self) -> str | None:
        hello = await running(self._folder)
        return hello.instance if hello else None

    async def resume(self, key: str | None) -> None:
        if await self._grant():
            self._attachment.keep(await self._networking.handover(self._name, key))

    def release(self) -> None:
        self._attachment.release()

    async def poll(self, *, has_printed: bool) -> None:
        await self.record.catch_up()
