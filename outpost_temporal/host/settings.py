"""A worker's settings, apart from its agents and repositories."""

from pathlib import Path
from typing import Annotated, Any

import platformdirs
from pydantic import AfterValidator, Field, StrictBool

from outpost_temporal.domain.plan import HEARTBEAT_TIMEOUT_S, QUIET_HEARTBEAT_TIMEOUT_S
from outpost_temporal.domain.receiver import Notify
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.request import DEFAULT_TASK_QUEUE
from outpost_temporal.domain.values import Input, Name, Positive, Seconds
from outpost_temporal.store.store import Store


def default_state_dir() -> Path:
    return platformdirs.user_state_path("outpost-temporal")


class Settings(Input):
    task_queue: Name = DEFAULT_TASK_QUEUE
    state_dir: Annotated[Path, AfterValidator(Path.expanduser)] = Field(default_factory=default_state_dir)
    store: Annotated[str, Field(pattern=r"^(s3|gs|az|abfs)://[^/@]+(/|$)|^file:///")] | None = None
    """A store that all hosts share, which lets a dispatch move between them."""
    host_timeout_s: Seconds = 300
    checkpoint_s: Seconds = 30
    """How often a CLI's turn is checkpointed."""
    capacity: Positive | None = None
    orphan_s: Seconds = 900
    """How long a process runs on with no worker attached."""
    heartbeat_timeout_s: Annotated[Seconds, Field(ge=1)] = HEARTBEAT_TIMEOUT_S
    """How long a dead worker goes unnoticed, if no other has its state folder."""
    drain_s: Seconds = 20
    """How long a worker that was told to stop lets model requests and users' tools finish."""
    sweep_s: Seconds = 30
    verbose: StrictBool = False
    """Whether the journal also gets whole model requests and responses, and each line of a CLI."""
    max_history_events: Annotated[int, Field(ge=20, strict=True)] | None = None
    """Continue as new at this length, if the server has not suggested it sooner."""
    notify: Notify | None = added(None)
    health_port: Annotated[int, Field(ge=1, le=65535, strict=True)] | None = added(None)
    """Where a worker serves `/healthz`, `/readyz` and `/metrics`, on all interfaces."""
    watch_every_s: Seconds = added(4)
    """The pause between two pages of events, for a watcher that cannot read the journal itself."""

    @property
    def given(self) -> dict[str, Any]:
        """Those that were set."""
        return {name: value for name, value in self if name in self.model_fields_set}

    @property
    def quiet_heartbeat_timeout_s(self) -> float | None:
        """For long work, unless `heartbeat_timeout_s` was set. It must leave time to notice a lost host."""
        if "heartbeat_timeout_s" in self.model_fields_set:
            return None
        longest_s = self.host_timeout_s / 2 if self.store else QUIET_HEARTBEAT_TIMEOUT_S
        return max(self.heartbeat_timeout_s, min(QUIET_HEARTBEAT_TIMEOUT_S, longest_s))

    def open_store(self) -> Store:
        return Store(self.state_dir.resolve() / "store", self.store)

    @property
    def mirrors(self) -> Path:
        return self.state_dir.resolve() / "mirrors"
