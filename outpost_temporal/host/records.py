"""One dispatch's part of the store."""

from collections.abc import Sequence

from outpost_temporal.domain.calls import GO_ON, MOVED, Address
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.steering import Steer
from outpost_temporal.host.fence import Fence
from outpost_temporal.store.shared_journal import journal_of
from outpost_temporal.store.store import Store
from outpost_temporal.store.transcript import Transcripts

_STANDARD_PROMPTS = {
    GO_ON: "You were interrupted. Check what became of your last action, then go on with the task.",
    MOVED: "The machine that you worked on was lost. The repository was restored on another from its last checkpoint, "
    "and set up again. Your very latest changes may be missing; ignored files and background processes are gone.",
}


class Records:
    """A dispatch's records, journal and transcripts, with the masker that keeps secrets out of them.

    In a shared store every write first checks the fence, so a host that has lost the dispatch writes nothing.
    """

    def __init__(self, store: Store, address: Address, mask: Masker) -> None:
        self.fence = Fence(store, address)
        self.store = store.guarded(self.fence.check) if store.shared else store
        self.journal = journal_of(self.store, address.name, address.epoch)
        self.transcripts = Transcripts(self.store)
        self.mask = mask
        self._name = address.name

    def ref(self, record: str | int) -> str:
        """The name in the store of one of this dispatch's records."""
        return f"{self._name}/{record}"

    async def prompt_texts(self, prompts: Sequence[str], steers: Sequence[Steer]) -> list[str]:
        """What to tell the agent, in order: the prompts with these names, then the steers."""
        stored = [_STANDARD_PROMPTS.get(name) or await self.store.text(name) for name in prompts]
        return [*stored, *(self.mask(steer.text) for steer in steers)]
