"""The promises, held against what the model, the ledger, git and the machine saw. Each yields its breaches."""

import re
from collections import Counter

from tests.soak import leftovers


def endings(soak):
    for job in soak.jobs:
        if job.result is None:
            yield f"{job.name} gave no result"
        elif job.seed and job.result.outcome == "failed" and soak.judge(job):
            continue  # Random work may be unfit to land. `landings` checks that it was.
        elif job.result.outcome not in ("succeeded", "cancelled" if job.cancel_at else None):
            yield f"{job.name} {job.result.outcome}: {job.result.error}"


def commands(soak):
    for job in soak.jobs:
        began = soak.ledger.read(job, "began")
        if len(set(began)) < len(began):
            yield f"{job.name} ran a command twice: {began}"
        wrote = soak.ledger.read(job, "wrote")
        if job.result and job.result.outcome == "succeeded" and set(wrote) != set(range(job.commands)):
            yield f"{job.name} succeeded having finished only {wrote} of {job.commands} commands"


def steers(soak):
    for job in soak.ended:
        heard = re.findall(r"\[(job-\d+-steer-\d+)\]", job.last_request)
        reported = Counter(steer.id for steer in job.result.steering)
        if heard != [id for id in job.steers if id in heard]:
            yield f"{job.name} heard steers twice, or out of order: {heard}"
        for id in job.accepted:
            if reported[id] != 1:
                yield f"{id} was accepted, and is in the result {reported[id]} times"
        for steer in job.result.steering:
            if steer.delivery != "undelivered" and steer.id not in heard:
                yield f"{steer.id} is reported {steer.delivery}, and is not in the model's last request"


def usage(soak):
    for job in soak.ended:
        reported, served = _counts(job.result.usage), _counts(job.served)
        if job.result.usage.complete and reported != served:
            yield f"{job.name} reports {reported} as complete, and was served {served}"
        elif any(ours > theirs for ours, theirs in zip(reported, served, strict=True)):
            yield f"{job.name} reports at least {reported}, and was served only {served}"


def work(soak):
    branches = soak.repo.branches()
    for job in (job for job in soak.ended if not job.seed):
        files = soak.repo.files(job.result.branch) if job.result.branch in branches else []
        for path in (f"work-{number}" for number in soak.ledger.read(job, "wrote")):
            if path not in files or soak.repo.show(job.result.branch, path) != f"{job.name}\n":
                yield f"{job.name} wrote {path}, which is not on its branch ({job.result.branch})"
    if soak.repo.checkout_state() != soak.checkout:
        yield "the user's checkout changed"


def landings(soak):
    for job in soak.ended:
        if judge := soak.judge(job):
            yield from (f"{job.name}: {breach}" for breach in judge.breaches())
        elif job.seed and job.result.outcome == "succeeded":
            yield f"{job.name} succeeded, and its witness noted nothing"


def tidiness(soak):
    for process in leftovers.processes(soak.folder, soak.jobs):
        yield f"process {process.pid} is left: {process.info['cmdline']}"
    for container in leftovers.containers(soak.folder):
        yield f"container {container.name} is left"
    for clone in soak.stray_clones:
        yield f"clone {clone} is left"
    for ref in soak.repo.git("for-each-ref", "--format=%(refname)", "refs/outpost").split():
        if not any(ref.endswith(f"/{clone.name}") for clone in soak.kept):
            yield f"ref {ref} is left"


CHECKS = (endings, commands, steers, usage, work, landings, tidiness)


def breaches(soak):
    return [f"{check.__name__}: {breach}" for check in CHECKS for breach in check(soak)]


def _counts(tokens):
    return tokens.input, tokens.cached, tokens.output
