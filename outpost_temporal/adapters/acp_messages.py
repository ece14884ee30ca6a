"""What an ACP agent says during one prompt. It sends only pieces, so messages and the answer are put together here."""

from collections.abc import Iterator

from outpost_temporal.adapters.acp_dialect import Dialect, Json
from outpost_temporal.domain import events


class Messages:
    def __init__(self, dialect: Dialect) -> None:
        self.error: str | None = None
        """An error that the CLI wrote as if it were a message, if the model has done nothing since."""
        self._dialect = dialect
        self._text: list[str] = []
        self._aside = ""
        """A message up to what looked like the CLI's own words. If more text follows, they were the model's."""
        self._thoughts: list[str] = []
        self._message_id: object = None
        self._is_closed = False

    @property
    def answer(self) -> str:
        """The message in progress, unless it broke off. Words that came before a tool call are no answer."""
        return "".join(self._text) if self._is_closed or not self._dialect.closes_replies else ""

    def say(self, update: Json) -> Iterator[events.Event]:
        """Take in an `agent_message_chunk`."""
        text = _text_of(update)
        if aside := self._dialect.aside(text):
            before = "".join(self._text)
            yield from self.flush()
            self._aside = before + text
            self.error = text if aside == "error" else self.error
            yield events.Notice(message=text)
            return
        is_retry = (update.get("_meta") or {}).get("reset")
        if is_retry or update.get("messageId") != self._message_id:
            yield from self.flush()
        yield from self._flush_thoughts()
        self._text.append(self._aside + text)
        self._aside = ""
        self._message_id, self._is_closed, self.error = update.get("messageId"), False, None
        yield events.TextDelta(text=text)

    def think(self, update: Json) -> None:
        self._thoughts.append(_text_of(update))

    def close_reply(self) -> None:
        self._is_closed = True

    def flush(self) -> Iterator[events.Event]:
        """End the message in progress."""
        yield from self._flush_thoughts()
        if text := "".join(self._text):
            yield events.Text(text=text)
        self._text.clear()
        self._aside = ""

    def _flush_thoughts(self) -> Iterator[events.Event]:
        if text := "".join(self._thoughts):
            yield events.Reasoning(text=text)
        self._thoughts.clear()


def _text_of(update: Json) -> str:
    """Images and other content have none."""
    return str(update["content"].get("text") or "")
