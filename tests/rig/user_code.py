"""What a user's config might name as `module:attribute`."""

import random
import subprocess

from outpost_temporal import tool


def _run(command: str) -> str:
    subprocess.run(command, shell=True, check=True)
    return "ok"


charge = tool(name="charge")(_run)
refresh = tool(name="refresh", idempotent=True)(_run)


@tool(read_only=True)
async def blob(number: int) -> str:
    """Return 8,192 characters that differ from every other call's."""
    return random.Random(number).randbytes(4096).hex()
