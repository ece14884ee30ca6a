"""An import path of release 0.1.0, kept for users' programs. The code is in `wire.controls`."""

from outpost_temporal.wire.controls import Controls

__all__ = ["Controls"]
