"""A client that starts, steers and cancels one dispatch, and repeats whatever an outage swallowed."""

import asyncio
from contextlib import suppress

from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from outpost_temporal import Branch, OutpostError
from tests.rig.waiting import until

_PATIENCE_S = 240
_RESEND_RATE = 0.25


class User:
    def __init__(self, outpost, job, tally):
        self._outpost, self._job, self._tally = outpost, job, tally
        self._run = outpost.attach(job.name)

    async def see_through(self):
        """A dispatch that hangs leaves its job without a result."""
        job = self._job
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                await self._insist(self._start)
                async with asyncio.TaskGroup() as meddling:
                    meddling.create_task(self._steer())
                    meddling.create_task(self._cancel())
                    job.result = await self._insist(self._result)
                    job.over = True
                job.journal = (await self._insist(self._run.status)).journal
        job.over = True

    async def _start(self):
        # A start whose answer was lost may have ended since, and its id would then be free again.
        if not await self._unless_gone(self._run.handle.describe):
            job = self._job
            await self._outpost.start(job.brief, id=job.name, agent=job.agent, branch=Branch(base=job.base))

    async def _result(self):
        try:
            return await self._run.result()
        except OutpostError as error:
            return error.result

    async def _steer(self):
        for id, moment in zip(self._job.steers, self._job.steer_at, strict=True):
            await self._reach(moment)

            def send(id=id):
                return self._run.steer(f"Mind [{id}].", id=id)

            if not await self._unless_gone(send):
                self._tally["steers refused after the end"] += 1
                continue
            self._job.accepted.append(id)
            if self._job.dice.random() < _RESEND_RATE:
                self._tally["steers sent twice on purpose"] += await self._unless_gone(send)

    async def _cancel(self):
        if self._job.cancel_at:
            await self._reach(self._job.cancel_at)
            await self._unless_gone(self._run.cancel)
            self._tally["cancels sent"] += 1

    async def _reach(self, moment):
        await until(lambda: self._job.over or self._job.steps_asked >= moment.step, timeout_s=None)
        await asyncio.sleep(moment.delay_s)

    async def _unless_gone(self, request):
        """Whether the server had such a dispatch to take the request."""

        async def attempt():
            try:
                await request()
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND or "namespace" in error.message.lower():
                    raise
                return False
            return True

        return await self._insist(attempt)

    async def _insist(self, request):
        while True:
            try:
                return await request()
            except (
                RPCError,
                WorkflowQueryFailedError,
            ):  # The SDK fails a query on a worker that is starved of CPU.
                self._tally["RPCs repeated"] += 1
                await asyncio.sleep(0.3)
