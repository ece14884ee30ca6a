"""What a user's config might name as `module:attribute`."""

import subprocess

from outpost_temporal import tool


def _run(command: str) -> str:
    subprocess.run(command, shell=True, check=True)
    return "ok"


charge = tool(name="charge")(_run)
refresh = tool(name="refresh", idempotent=True)(_run)
