"""What all activities have in common."""

from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field

from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.result import Failure
from outpost_temporal.domain.text import digest, slug
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.values import Value

Output = TypeVar("Output", bound=Value)


Ref = Annotated[str, Field(pattern=r"^[a-z0-9-]+/[a-z0-9][a-z0-9.-]*$")]
"""A name in the store: a dispatch's name, then a record of its."""


GO_ON = "outpost/go-on"
"""In place of a stored prompt: tell the agent that it was interrupted."""


MOVED = "outpost/moved"
"""In place of a stored prompt: tell the agent that its host was lost."""


class Call(Value, Generic[Output]):
    """The input of an activity. A subclass names its output type, and its own name gives the activity's."""

    @classmethod
    def activity(cls, *, guarded: bool = False) -> str:
        """A dispatch with guards uses names that 0.1.0 does not serve, so Temporal retries on another worker."""
        return f"Outpost{cls.__name__}{'Guarded' if guarded else ''}"

    @classmethod
    def returns(cls) -> type[Output]:
        parent: Any = cls.__base__
        output: type[Output] = parent.__pydantic_generic_metadata__["args"][0]
        return output


class Address(Value):
    """Which dispatch a host's activity is for. The epoch grows each time the dispatch changes host."""

    name: str = Field(pattern=r"^[a-z0-9-]+$")
    epoch: int = Field(default=0, ge=0)
    guards: tuple[str, ...] = added(())
    """The plan's, so that a worker can refuse an activity before it looks at anything else."""
    phases: tuple[str, ...] = added(())
    """The changes of phase that the journal may lack. They ride along, since an activity of their own is billed."""
    first_phase: int = added(0)
    """The number of the first of them."""

    @property
    def site(self) -> str:
        """The name of the dispatch's folder on its host. It differs for each epoch."""
        return f"{self.name}-{self.epoch}" if self.epoch else self.name

    @classmethod
    def of(cls, dispatch_id: str, run_id: str) -> "Address":
        """Ids get reused and run ids are unique everywhere, so the first run's id tells dispatches apart."""
        return cls(name=f"{slug(dispatch_id, 24)}-{digest(dispatch_id, run_id)}")


class Done(Value):
    pass


class Spent(Value):
    """What an effect that costs money did, over all its attempts."""

    usage: Usage = Usage()
    delivered: list[int] = Field(default_factory=list)
    transcript: str | None = None
    """The conversation's new end. It is unset when the agent heard nothing."""
    elapsed_s: float = 0
    failure: Failure | None = None
    reset_in_s: float | None = None
    """With a `quota` failure: how long until the quota returns, if the vendor said."""
