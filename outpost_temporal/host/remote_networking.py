"""The `Networking` of a remote sandbox, which uses the fleet's gateway. Worker and gateway meet in the shared store."""

from functools import cached_property

from outpost_temporal.domain.counters import GATEWAY_UNREACHABLE, count
from outpost_temporal.domain.errors import OutpostError, Retry
from outpost_temporal.files import write_atomically
from outpost_temporal.gateway.records import hash_of, new_token
from outpost_temporal.gateway.shared_records import SharedDoor, SharedRecords
from outpost_temporal.host.gateway_probe import GatewayProbe
from outpost_temporal.host.networking import Networking
from outpost_temporal.sandbox.capabilities import FiltersPorts, GatewayAddress, gateway_address
from outpost_temporal.sandbox.remote.shell import wait_out_outages


class RemoteNetworking(Networking):
    """All sandboxes use the same port, so a door is known by a password in the proxy's address."""

    @cached_property
    def shared(self) -> SharedRecords:
        return SharedRecords(self._records.store, self._site.name)

    @property
    def gateway(self) -> GatewayAddress | None:
        return gateway_address(self._sandbox) if self._needs_gateway else None

    @property
    def probe(self) -> GatewayProbe:
        assert self.gateway is not None
        return GatewayProbe(self._processes, self.gateway)

    @property
    def _password(self) -> str:
        if not (note := self._site.root / "door-password").exists():
            write_atomically(note, new_token(f"{self._site.name}.0").encode(), durable=True, replace=False)
        return note.read_text()

    @property
    def _proxy_url(self) -> str:
        assert self.gateway is not None
        return f"http://outpost:{self._password}@{self.gateway.netloc}"

    async def _open_door(self, hosts: tuple[str, ...] | None) -> None:
        if hosts is not None:
            await self._confine()
        await self.shared.put_door(SharedDoor(password_hash=hash_of(self._password), hosts=hosts))
        await self._require_answer()  # Which also has the gateway read the door again.

    async def _require_answer(self, port: int | None = None) -> str:
        try:
            return await self.probe.require_answer(port)
        except OutpostError:
            count(GATEWAY_UNREACHABLE)
            raise

    async def _confine(self) -> None:
        """Leave the sandbox only the gateway, and prove that, before anything of the repository's has run in it.

        A cluster may accept a filter and not enforce it. So a second port of the gateway must first answer, and then
        fall silent once it is no longer allowed. To be silent all along would prove nothing.
        """
        sandbox, site, probe = self._sandbox, self._site, self.probe
        if (proven := site.root / "confined").exists():
            return
        if not isinstance(sandbox, FiltersPorts):
            raise OutpostError(
                "configuration", "The sandbox has egress, but no `allow_port` to enforce it with."
            )
        own, second = probe.address.port, probe.address.port + 1
        await wait_out_outages(lambda: sandbox.allow_port(site, own, allowed=True))
        await wait_out_outages(lambda: sandbox.allow_port(site, second, allowed=True))
        instance = await self._require_answer(second)
        await wait_out_outages(lambda: sandbox.allow_port(site, second, allowed=False))
        if not await probe.falls_silent(second):
            raise OutpostError(
                "sandbox",
                "egress is not enforced, so the agent was not started: the sandbox still reaches port "
                f"{second} of the gateway, which its policy forbids. Use a network plugin that enforces "
                "NetworkPolicy, see that no other policy allows this, or leave egress out.",
            )
        if await self._require_answer() != instance:
            raise Retry("The gateway restarted while egress was being tested, so the test is repeated.")
        proven.touch()

    async def keep_door(self) -> None:
        if self.gateway and self.is_confined:
            for writer, lines in (await self.shared.refusals().read_new()).items():
                await self._journal_refusals(writer, lines)

    async def end_tokens(self) -> None:
        if self.gateway:
            await self.shared.delete_grants()

    async def close(self) -> None:
        if self.gateway:
            await self.shared.delete_door()
            await self.keep_door()

    def release(self) -> None:
        pass
