"""The order in which agents take over from each other, and the checks that a worker makes of it as it starts."""

from collections.abc import Mapping, Sequence

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.values import unknown
from outpost_temporal.sandbox.protocol import Sandbox


def successors(agent: str, fallbacks: Mapping[str, Sequence[str]]) -> list[str]:
    """All who may take over from `agent`, once each: its fallbacks in order, each followed by its own.

    `fallbacks` has every agent's `fallback`. Raises on an unknown name or a cycle.
    """
    found: list[str] = []

    def visit(path: list[str]) -> None:
        for name in fallbacks[path[-1]]:
            if name in path:
                cycle = " → ".join([*path[path.index(name) :], name])
                raise OutpostError(
                    "configuration",
                    f"The fallbacks form a cycle: {cycle}. Remove {name} from the fallback of {path[-1]}.",
                )
            if name not in fallbacks:
                raise OutpostError(
                    "configuration",
                    f"The fallback of agent {path[-1]} names an {unknown('agent', name, fallbacks)}",
                )
            if name not in found:
                found.append(name)
                visit([*path, name])

    visit([agent])
    return found


def check_fallbacks(fallbacks: Mapping[str, Sequence[str]], sandboxes: Mapping[str, Sandbox]) -> None:
    """Raise a `configuration` error unless each agent's successors exist, and can work in its sandbox."""
    for agent in fallbacks:
        for name in successors(agent, fallbacks):
            if sandboxes[name] != sandboxes[agent]:
                raise OutpostError(
                    "configuration",
                    f"Agent {agent} falls back on {name}, which has another sandbox, but a workspace stays in the "
                    "sandbox that it was opened in. Give both the same `sandbox`, or remove the fallback.",
                )
