"""An import path of release 0.1.0, kept for users' programs. The code is in `agents.agent`."""

from outpost_temporal.agents.agent import Agent, Evaluator, PolicyOptions

__all__ = ["Agent", "Evaluator", "PolicyOptions"]
