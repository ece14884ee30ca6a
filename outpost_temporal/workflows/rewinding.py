"""Noticing that Temporal has wound a dispatch back: by a reset, or by retrying a run that timed out.

Either gives the workflow an earlier state, while the workspace, the branch and the conversation stay as they are.
To go on would mix stored outcomes with new ones, and forget spend and steers. So the dispatch ends, and saves its work.
"""

import asyncio

from temporalio import workflow

from outpost_temporal.domain.outcome import RESET
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.state import State
from outpost_temporal.domain.usage import Usage

_RETRIED = Failure(
    code="timeout",
    message="Temporal timed the dispatch out and retried it, but a retry knows nothing of the spend and the steers "
    "so far. Any work is saved on its branch. Go on with a continuation, and limit time with deadline_s.",
)


class Rewinding:
    """Tells whether this run has been wound back too far to go on.

    The server changes the random seed at the point of a reset. Nothing else about one is the same in every replay.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._seed: int | None = None
        self.failure: Failure | None = None
        """Why the dispatch must end."""
        self.reseeded = asyncio.Event()
        """Set at a reset. The SDK does not look at the conditions of `wait_condition` then."""
        workflow.register_random_seed_callback(lambda _: self.reseeded.set())

    def notice(self, *, has_workspace: bool) -> None:
        """Set `failure` if the run is a retry, or was reset to a point at which a host may have held its work."""
        state, retried = self._state, workflow.info().attempt > 1
        if self.failure or not self._was_just_wound_back():
            return
        if retried or has_workspace:
            self.failure = _RETRIED if retried else RESET
            state.work.reopened = True  # Whatever this run remembers saving, the agent may have gone on.
            state.ledger.settled += Usage(complete=False)
        else:
            # Only the host can tell whether the earlier run went on to open a workspace, and 0.1.0 would not look.
            state.relocation.reset = f"{self._seed:x}"
            state.rely_on(("reopen",))

    def _was_just_wound_back(self) -> bool:
        info, before, self._seed = workflow.info(), self._seed, workflow.random_seed()
        if before is not None:
            return before != self._seed and workflow.patched("rewind")
        # After a reset to the first task, no code sees the old seed. The run's id tells of a reset to any point,
        # but a later one replays this task as the original ran it, without the patch.
        was_reset = info.run_id != info.original_execution_run_id
        return (was_reset or info.attempt > 1) and workflow.patched("rewind-to-start")
