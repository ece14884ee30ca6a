"""Finding the conflict markers that an agent has left in its files.

Only the files are asked. Git soon forgets that there was a conflict, so its state cannot tell a slip from an example.
"""

import re
from collections.abc import Mapping

from outpost_temporal.sandbox.disk import Disk
from outpost_temporal.workspace.baseline import Baseline
from outpost_temporal.workspace.inspection import Difference

_MAX_BYTES = 16 * 2**20
_USUAL_SIZE = 7


async def newly_marked(
    disk: Disk, baseline: Baseline, changes: Mapping[str, Difference], sizes: Mapping[str, str]
) -> list[str]:
    """The changed files that have more markers than in the base. One that was only moved or copied does not count.

    `sizes` has the `conflict-marker-size` attributes. With one, git's markers differ from a file's own examples.
    """

    def count(path: str, data: bytes) -> int:
        size = int(sizes[path]) if re.fullmatch("[1-9][0-9]{0,3}", sizes.get(path, "")) else _USUAL_SIZE
        return sum(
            len(re.findall(b"\n" + sign * size + rb"(?= |\r?\n)", b"\n" + data + b"\n"))
            for sign in (b"<", b">")
        )

    found = await disk.read(
        changes, lambda path, file, _: count(path, file.read(_MAX_BYTES)), having="^[<>]+([[:space:]]|$)"
    )
    counts = {path: number for path, number in found.items() if number}
    in_base = await baseline.blob_ids() if counts else set()
    return [
        path
        for path, number in counts.items()
        if changes[path].oid not in in_base and number > count(path, await baseline.content(path))
    ]
