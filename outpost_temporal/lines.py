"""Lines from a stream of bytes."""

from outpost_temporal.domain.errors import OutpostError

MAX_LINE_BYTES = 16 * 2**20


class Lines:
    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, data: bytes) -> list[str]:
        """The lines that `data` completes, without their ends. No data means that the stream has ended."""
        first, *others = (data or (b"\n" if self._rest else b"")).split(b"\n")
        self._rest += first
        if max(map(len, [self._rest, *others])) > MAX_LINE_BYTES:
            raise OutpostError(
                "process", "The program printed a line of over 16 MiB. Have it print less at once."
            )
        if not others:
            return []
        ended, self._rest = [bytes(self._rest), *others[:-1]], bytearray(others[-1])
        return [line.decode(errors="replace").removesuffix("\r") for line in ended]
