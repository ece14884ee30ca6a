"""The state as the input of the next run, when a dispatch continues as new."""

import base64
import json
import zlib
from typing import NoReturn

from pydantic_core import to_json
from temporalio import workflow

from outpost_temporal import wire
from outpost_temporal.domain.guards import require_guards
from outpost_temporal.domain.state import State

_MAX_PLAIN_BYTES = 1_400_000
"""A larger state is compressed, since a payload holds 2 MiB and a codec may add a third. The state's limits are on
text, and JSON takes six bytes for a control character."""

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
    if len(text := to_json(record)) > _MAX_PLAIN_BYTES:
        packed = base64.b64encode(zlib.compress(text)).decode()
        workflow.continue_as_new(wire.plain({"carried": _STOPS_0_1, "packed": packed}))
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
    if packed := argument.get("packed"):
        record = json.loads(zlib.decompress(base64.b64decode(packed)))
    else:
        record = argument.get("guarded") or argument["carried"]
    state = State.from_record(record)
    require_guards(state.address.guards)
    return state
