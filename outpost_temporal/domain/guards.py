"""Guards: features that a dispatch relies on, and that an older worker would silently skip.

A plan lists the guards of its dispatch. A worker that lacks one leaves the dispatch to a worker that has it.
0.1.0 knows nothing of this list, so each way in which it could meet such a dispatch is closed to it:

- the plan reaches the workflow as a `GuardedPlan`, and the state crosses continue-as-new as `carrying` writes it;
- activities run under the names of `Call.activity(guarded=True)`;
- the manifest, which the sweep reads, has version 2.
"""

from collections.abc import Iterable

from outpost_temporal.domain.errors import Retry

SUPPORTED: frozenset[str] = frozenset(
    {
        "variables",
        "setup_env",
        "check_rounds",
        "author",
        "submodules",
        "lfs",
        "submodule_hosts",
        "on_conflict",
        "earlier_work",
        "reopen",
        "branches",
        "protect",
        "trust_settings",
        "gateway",
        "egress",
        "asking",
        "fallback",
        "handoff",
        "notify",
        "forge",
        "api_url",
        "issues",
        "copy_from",
        "remote",
        "bootstrap",
        "setup_key",
    }
)
"""The guards that this release enforces: keys of repositories and requests, and going back to work after a save."""


def require_guards(guards: Iterable[str]) -> None:
    """Raise `Retry` unless this release enforces them all. In workflow code, that fails only the workflow task."""
    if missing := sorted(set(guards) - SUPPORTED):
        raise Retry(
            f"The dispatch relies on {', '.join(missing)}, which this release lacks. Upgrade this worker."
        )
