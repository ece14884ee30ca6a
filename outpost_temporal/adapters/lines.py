"""Lines from a stream of bytes."""

from collections.abc import Iterator

from outpost_temporal.domain.errors import OutpostError

MAX_LINE_BYTES = 16 * 2**20


class Lines:
    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, data: bytes) -> Iterator[str]:
        """The lines that `data` completes, without their ends. No data means that the stream has ended."""
        *ended, rest = data.split(b"\n") if data else [b"", b""] if self._rest else [b""]
        for piece in ended:
            self._add(piece)
            line, self._rest = self._rest, bytearray()
            yield line.removesuffix(b"\r").decode(errors="replace")
        self._add(rest)

    def _add(self, piece: bytes) -> None:
        self._rest += piece
        if len(self._rest) > MAX_LINE_BYTES:
            raise OutpostError(
                "process", "The program printed a line of over 16 MiB. Have it print less at once."
            )
