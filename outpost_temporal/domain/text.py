"""Making arbitrary text fit: in a payload, on a line, in a name."""

import hashlib
import json
import re
import unicodedata

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
CUT_AT_START = "[… earlier output cut …]\n"


def cut(text: str, limit: int, whole: str | None = None) -> str:
    """Keep `limit` characters from both ends, and mark the gap. `whole` names the full text in the store."""
    if len(text) <= limit:
        return text
    where = f"; whole in the store at {whole}" if whole else ""
    head = limit // 2
    tail = len(text) - (limit - head)
    return f"{text[:head]}\n[… {len(text) - limit} characters cut{where} …]\n{text[tail:]}"


def keep_tail(text: str, limit: int, *, already_cut: bool = False) -> str:
    """The last `limit` bytes, from a character boundary, marked if that is not all. 0 keeps nothing."""
    data = text.encode()
    if len(data) <= limit and not already_cut:
        return text
    return CUT_AT_START + data[-limit:].decode(errors="ignore") if limit else ""


def printable(text: str) -> str:
    """Replace the characters that a terminal would obey rather than show."""
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))


def line(text: str, limit: int = 120) -> str:
    """The start of `text` as one printable line."""
    flat = printable(" ".join(text[: limit * 4].split()))
    return flat if len(flat) <= limit else f"{flat[: limit - 1]}…"


def code_span(text: str, limit: int = 200) -> str:
    """The start of `text` as Markdown in which nothing is a link, an image or a tag."""
    return "`" + (line(text, limit).replace("`", "'") or " ") + "`"


def code_block(text: str, language: str = "") -> str:
    """`text` as a Markdown block that nothing in it can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def quoted(text: str) -> str:
    """`text` as a JSON string: on one line, and with no way to end its own quotation."""
    return re.sub("[\x85\u2028\u2029]", " ", json.dumps(text, ensure_ascii=False))


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON can carry and UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def slug(text: str, limit: int = 40) -> str:
    """A readable name that is safe in paths and container names. Different texts may share one."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub("[^a-z0-9]+", "-", plain.lower())[:limit].strip("-") or "x"


def digest(*parts: str) -> str:
    """A short name that tells `parts` from any others."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
