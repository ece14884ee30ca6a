"""A dispatch's notes, of which a remote sandbox keeps a copy for the next host.

The notes are the small files at the top of the dispatch's folder, and any others that the worker shares: how far the
dispatch has come, what the fresh checkout held, which steers a turn was sent. A host that takes over a live sandbox
copies them back. It then stands where a restarted worker does, and goes on in the same way.
"""

import os
from pathlib import Path
from urllib.parse import quote, unquote

from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.sandbox.remote.shell import OWNER

_PREFIX = "note."
_THIS_HOSTS_OWN = ("manifest.json", "installed", OWNER)
_NO_NOTES = (".lock", ".bundle", ".draft")


class Notes:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._seen: dict[Path, tuple[int, int]] = {}

    def changed(self) -> list[Path]:
        """Those at the top of the folder that are new or changed since this was last asked."""
        before, self._seen = self._seen, self._look()
        return [path for path, stamp in self._seen.items() if before.get(path) != stamp]

    def clear(self) -> None:
        for path in self._look():
            path.unlink(missing_ok=True)

    def _look(self) -> dict[Path, tuple[int, int]]:
        with os.scandir(self._site.root) as entries:
            return {
                Path(entry): (entry.inode(), entry.stat().st_ctime_ns)
                for entry in entries
                if not entry.name.startswith(".")
                and not entry.name.endswith(_NO_NOTES)
                and entry.name not in _THIS_HOSTS_OWN
                and entry.is_file(follow_symlinks=False)
            }

    def name_of(self, note: Path) -> str:
        """The name of a note's copy in the sandbox's `control` folder."""
        return _PREFIX + quote(str(note.relative_to(self._site.root)), safe="")

    def place_of(self, name: str) -> Path | None:
        """Where a file of the sandbox's `control` folder belongs on the worker. None if it has no place there."""
        is_note = name.startswith(_PREFIX)
        path = Path(unquote(name.removeprefix(_PREFIX)) if is_note else name)
        if path.is_absolute() or ".." in path.parts or str(path) in _THIS_HOSTS_OWN:
            return None
        return (self._site.root if is_note else self._site.control) / path
