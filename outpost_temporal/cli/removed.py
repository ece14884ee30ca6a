"""The dispatches that `rm` has removed. Temporal deletes a workflow some time after it is asked to."""

import time
from pathlib import Path

from temporalio.client import WorkflowExecution

from outpost_temporal.domain.text import digest

_KEPT_S = 30 * 86_400


class Removed:
    def __init__(self, state: Path) -> None:
        self._folder = state / "removed"

    def has(self, execution: WorkflowExecution) -> bool:
        return (self._folder / digest(execution.run_id)).exists()

    def add(self, execution: WorkflowExecution) -> None:
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(exist_ok=True)
        for mark in self._folder.iterdir():
            if time.time() - mark.stat().st_mtime > _KEPT_S:
                mark.unlink(missing_ok=True)
        (self._folder / digest(execution.run_id)).touch()
