"""An import path of release 0.1.0, kept for users' programs. The code is in `workspace.repository`."""

from outpost_temporal.workspace.repository import Repository

__all__ = ["Repository"]
