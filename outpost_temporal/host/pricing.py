"""An import path of release 0.1.0, kept for users' programs. The code is in `agents.pricing`."""

from outpost_temporal.agents.pricing import Price

__all__ = ["Price"]
