"""An import path of release 0.1.0, kept for users' programs. The code is in `wire.arguments`."""

from outpost_temporal.wire.arguments import RequestOptions, make_request

__all__ = ["RequestOptions", "make_request"]
