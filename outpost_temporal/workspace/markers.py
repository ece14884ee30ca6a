"""Finding the conflict markers that an agent has left in its files.

Only the files are asked. Git soon forgets that there was a conflict, so its state cannot tell a slip from an example.
"""

import asyncio
import re
from collections.abc import Mapping
from pathlib import Path

from outpost_temporal.files import read_untrusted
from outpost_temporal.workspace.baseline import Baseline
from outpost_temporal.workspace.inspection import Difference

_MAX_BYTES = 16 * 2**20
_USUAL_SIZE = 7


async def newly_marked(
    workspace: Path, baseline: Baseline, changes: Mapping[str, Difference], sizes: Mapping[str, str]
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

    def on_disk(path: str) -> int:
        try:
            return count(path, read_untrusted(workspace / path, _MAX_BYTES))
        except OSError:
            return 0  # Git could not read it either, which is a problem already.

    counts = await asyncio.to_thread(lambda: {path: found for path in changes if (found := on_disk(path))})
    in_base = await baseline.blob_ids() if counts else set()
    return [
        path
        for path, found in counts.items()
        if changes[path].oid not in in_base and found > count(path, await baseline.content(path))
    ]
