"""The state as the input of the next run, when a dispatch continues as new."""

from typing import NoReturn

from temporalio import workflow

from outpost_temporal import wire
from outpost_temporal.domain.guards import require_guards
from outpost_temporal.domain.state import State

# 0.1.0 would run a dispatch on without its guards, and fails one whose `carried` it cannot parse. This state it does
# parse. Having a plan but no brief, it then raises a plain exception, which fails only the workflow task.
_STOPS_0_1 = {
    "address": {"name": "needs-a-newer-worker"},
    "plan": {
        **dict.fromkeys(["agent", "repository", "host"], "needs-a-newer-worker"),
        **dict.fromkeys(["priced", "evaluates", "searchable", "checks"], False),
        **dict.fromkeys(["previous", "host_timeout_s", "max_history_events"]),
        **{name: {} for name in ("branch", "budget", "ceiling", "policy")},
        "entries": {"agent": "", "repository": ""},
        "engine": {"limits": {}, "concurrency": 1},
        "heartbeat_timeout_s": 1,
    },
}


def continue_as_new(state: State) -> NoReturn:
    record = state.to_record()
    if state.address.guards:
        workflow.continue_as_new(wire.plain({"carried": _STOPS_0_1, "guarded": record}))
    workflow.continue_as_new(wire.plain({"carried": record}))


def carried_state(argument: object) -> State | None:
    """The state that the previous run handed over, or None if the argument is a request.

    What this raises fails the workflow task and not the dispatch, so a newer worker can take the task.
    """
    info = workflow.info()
    if not info.continued_run_id or info.cron_schedule:
        return None
    if not (isinstance(argument, dict) and "carried" in argument):
        return None  # Temporal's retry of a failed workflow starts again from the request.
    state = State.from_record(argument.get("guarded") or argument["carried"])
    require_guards(state.address.guards)
    return state
