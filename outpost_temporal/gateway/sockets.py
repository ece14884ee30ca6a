"""Unix sockets at paths of any length."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def short_path(socket: Path) -> Iterator[str]:
    """Another path to `socket`, through a link. A socket's address holds only about 100 bytes."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        (link := Path(folder, "link")).symlink_to(socket.parent)
        yield str(link / socket.name)
