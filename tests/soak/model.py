"""A model that misbehaves, and keeps an account of each dispatch."""

import re
import threading
import time
from dataclasses import replace

from outpost_temporal import Tokens
from outpost_temporal.testing import Call, Fault, Reply, ScriptedModel

_FAULT_RATE = 0.15
# Every client's patience outlasts this, so no dispatch has an excuse to fail.
_MAX_FAULTS_IN_A_ROW = 2


class UnreliableModel(ScriptedModel):
    def __init__(self, jobs, ledger, tally):
        super().__init__(self._play, keep=False)
        self._jobs = {job.name: job for job in jobs}
        self._ledger, self._tally = ledger, tally
        self._request = threading.local()

    def _play(self, seen):
        said = "\n".join(text for _, text in seen.timeline)
        job = self._request.job = self._jobs[re.search(r"<(job-\d+)>", said)[1]]
        with self._lock:
            job.last_request = said
            job.steps_asked = max(job.steps_asked, len(seen.results) + 1)
            self._tally["model requests"] += 1
            return self._spoil(job, self._reply(job, len(seen.results)))

    def _reply(self, job, number):
        usage = Tokens(
            input=job.dice.randint(100, 999), cached=job.dice.randint(0, 99), output=job.dice.randint(1, 99)
        )
        pause_s = job.dice.uniform(0, 0.6)
        calls = []
        if number < job.commands:
            tool = "Bash" if job.agent.startswith("claude") else "shell"
            calls.append(Call(tool, {"command": self._ledger.command(job, number)}))
        return Reply("Working." if calls else "Done.", calls, usage=usage, pause=lambda: time.sleep(pause_s))

    def _spoil(self, job, reply):
        if job.faults_in_a_row == _MAX_FAULTS_IN_A_ROW or job.dice.random() > _FAULT_RATE:
            job.faults_in_a_row = 0
            return reply
        faults = {
            "model 429s": Fault(429, headers={"retry-after": "1"}),
            "model 500s": Fault(500),
            "model streams cut": replace(reply, cut=True),
        }
        name = job.dice.choice(list(faults))
        job.faults_in_a_row += 1
        self._tally[name] += 1
        return faults[name]

    def _count(self, tokens, times):
        """The server calls this in the request's thread, for what really went on the wire."""
        job = self._request.job
        with self._lock:
            job.served = job.served.plus(tokens) if times > 0 else job.served.since(tokens)
