"""Noticing that Temporal has wound a dispatch back: by a reset, or by retrying a run that timed out.

Either gives the workflow an earlier state, while the workspace, the branch and the conversation stay as they are.
To go on would mix stored outcomes with new ones, and forget spend and steers. So the dispatch ends, and saves its work.
"""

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
    """Tells whether this run has been wound back too far to go on."""

    def __init__(self, state: State) -> None:
        self._state = state
        # The server changes the seed at the point of a reset. Nothing else about one is the same in every replay.
        self._seed = workflow.random_seed()
        self.failure: Failure | None = None
        """Why the dispatch must end."""

    def notice(self, *, has_workspace: bool) -> None:
        """Set `failure` if the run is a retry, or was reset to a point at which a host may have held its work."""
        state, was_reset, retried = self._state, self.is_news, workflow.info().attempt > 1
        self._seed = workflow.random_seed()
        if self.failure or not ((was_reset or retried) and workflow.patched("rewind")):
            return
        if retried or has_workspace:
            self.failure = _RETRIED if retried else RESET
            state.work.reopened = True  # Whatever this run remembers saving, the agent may have gone on.
            state.ledger.settled += Usage(complete=False)
        else:
            # Only the host can tell whether the earlier run went on to open a workspace, and 0.1.0 would not look.
            state.relocation.reset = f"{self._seed:x}"
            state.rely_on(("reopen",))

    @property
    def is_news(self) -> bool:
        """Whether there has been a reset that `notice` has yet to see."""
        return self._seed != workflow.random_seed()
