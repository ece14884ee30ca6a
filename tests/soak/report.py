"""The counts of what happened."""

from collections import Counter


def figures(soak):
    counts = Counter(soak.tally)
    for job in soak.jobs:
        counts[f"dispatches of {job.agent}"] += 1
        counts["commands run"] += len(soak.ledger.read(job, "began"))
        counts["steers accepted"] += len(job.accepted)
    for job in soak.ended:
        result = job.result
        counts[f"dispatches {result.outcome}"] += 1
        counts["dispatches with a branch"] += result.branch is not None
        counts["landings judged by the oracle"] += soak.ledger.notes.read(job.name, "after") is not None
        counts["usage complete" if result.usage.complete else "usage marked incomplete"] += 1
        counts["tokens reported"] += result.usage.total
        counts["tokens served"] += job.served.total
        for steer in result.steering:
            counts[f"steers {steer.delivery}"] += 1
    return "\n".join(f"{count:>9,}  {name}" for name, count in sorted(counts.items()))
