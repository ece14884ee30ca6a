"""One dispatch's part of the store."""

from collections.abc import Sequence

from outpost_temporal.domain.calls import GO_ON, MOVED, Address
from outpost_temporal.domain.masks import Masking, Masks
from outpost_temporal.domain.secrets import MASK, Masker
from outpost_temporal.domain.steering import Steer
from outpost_temporal.domain.text import well_formed
from outpost_temporal.host.fence import Fence
from outpost_temporal.store.shared_journal import journal_of
from outpost_temporal.store.store import Record, Store, Stored
from outpost_temporal.store.transcript import Transcripts

_STANDARD_PROMPTS = {
    GO_ON: "You were interrupted. Check what became of your last action, then go on with the task.",
    MOVED: "The machine that you worked on was lost. The repository was restored on another from its last checkpoint, "
    "and set up again. Your very latest changes may be missing; ignored files and background processes are gone. "
    "Check that your work is all there.",
}


class StoredMasks(Record):
    """What it takes to restore a text that is stored masked."""

    masks: Masks | None


class Records:
    """A dispatch's records, journal and transcripts, with the masker that keeps secrets out of them.

    In a shared store every write first checks the fence, so a host that has lost the dispatch writes nothing.
    """

    def __init__(self, store: Store, address: Address, mask: Masker) -> None:
        self.fence = Fence(store, address)
        self.store = store.guarded(self.fence.check) if store.shared else store
        self.journal = journal_of(self.store, address.name, address.epoch)
        self.mask = mask
        self.masking = Masking(mask)
        self.transcripts = Transcripts(self.store, self.masking)
        self.name = address.name
        self._remembered: dict[str, Record] = {}

    def ref(self, record: str | int) -> str:
        """The name in the store of one of this dispatch's records."""
        return f"{self.name}/{record}"

    async def remembered(self, kind: type[Stored], name: str) -> Stored | None:
        """Like `store.get`, for a record that never changes and that every step needs."""
        if isinstance(known := self._remembered.get(name), kind):
            return known
        if record := await self.store.get(kind, name):
            self._remembered[name] = record
        return record

    async def hide(self, name: str, text: str) -> str:
        """Mask a text, and store under `name` what it takes to restore it."""
        (masked,), masks = self.masking.hide([text])
        if MASK.search(masked):
            await self.store.put(f"{name}.masks", StoredMasks(masks=masks))
        return masked

    async def masks_of(self, name: str, masked: str) -> Masks | None:
        """What `hide` stored for this text. None if nothing was masked, or 0.1.0 masked it."""
        stored = await self.store.get(StoredMasks, f"{name}.masks") if MASK.search(masked) else None
        return stored.masks if stored else None

    async def keep_prompt(self, name: str, text: str) -> None:
        """Store a prompt masked. The agent will get it as written."""
        await self.store.write(name, (await self.hide(name, text)).encode())

    async def earlier_prompt(self, name: str) -> str:
        """A stored prompt as written, to be told again. A value that the worker no longer has stays masked."""
        masked = await self.store.text(name)
        return self.masking.restore_known([masked], await self.masks_of(name, masked))[0]

    async def prompt_texts(self, prompts: Sequence[str], steers: Sequence[Steer]) -> list[str]:
        """What to tell the agent, as written and in order: the prompts with these names, then the steers."""
        texts = []
        for name in prompts:
            masked = _STANDARD_PROMPTS.get(name) or await self.store.text(name)
            texts += self.masking.restore([masked], await self.masks_of(name, masked))
        return [*texts, *(well_formed(steer.text) for steer in steers)]
