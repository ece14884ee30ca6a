"""The message of the commit that saves what the agent left uncommitted."""

import textwrap

from outpost_temporal.domain.text import line, printable

TRAILER = "Outpost-Dispatch"


def commit_message(brief: str, answer: str | None, dispatch_id: str) -> str:
    """The brief's first line as the subject, and the answer as the body. `answer` is None for unfinished work."""
    first = next(
        (text for text in (each.strip("#*> \t\r\ufeff") for each in brief.split("\n")) if text), "Do the task"
    )
    if answer is None:
        first, body = f"Unfinished: {first}", "The dispatch ended before this work was complete."
    else:
        body = "\n".join(map(_body_line, printable(answer).strip().split("\n")))
    subject = textwrap.shorten(line(first, 500), 72, placeholder="…").removesuffix(".")
    subject = subject if len(subject) > 20 else line(first, 72).removesuffix(".")  # Its first words are long.
    return "\n\n".join(filter(None, [subject, body, f"{TRAILER}: {line(dispatch_id, 1000)}"])) + "\n"


def _body_line(text: str) -> str:
    """Wrap a line. Git takes one that starts with `---` for the end of the message, and would miss the trailer."""
    lines = textwrap.wrap(text, 72, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f" {each}" if each.startswith("---") else each for each in lines)
