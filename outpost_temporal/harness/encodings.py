"""Telling why a file is not UTF-8 text, which is all that the file tools write."""

import codecs

WIDE_BOMS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}


def wide_encoding(data: bytes) -> str | None:
    """UTF-16 or UTF-32, known by a byte order mark, or by ASCII in which every other byte is zero."""
    if marked := next((name for bom, name in WIDE_BOMS.items() if data.startswith(bom)), None):
        return marked
    zeros, letters = sorted([data[:200:2], data[1:200:2]])
    is_text = len(letters) > 3 and all(byte >= 32 or byte in b"\t\r\n" for byte in letters)
    return "UTF-16" if is_text and not zeros.strip(b"\0") else None


def is_binary(data: bytes) -> bool:
    """By git's rule."""
    return b"\0" in data[:8000]


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def not_utf8(path: str, data: bytes) -> str:
    """Why a tool will not touch the file."""
    encoding = wide_encoding(data) or "a legacy encoding such as Latin-1"
    return (
        f"{path} is not UTF-8: it is in {encoding}. Work on it with commands such as iconv, which keep that."
    )
