"""What every peer is given. It mirrors `blob_table`, which this environment cannot import."""

import random
from datetime import timedelta

MODEL = "gpt-5.5"
BRIEF = "Fix the failing test."
TIMEOUT = timedelta(minutes=1)
# With the pinned versions, the Agents SDK's model activity fails to validate a brief that is a plain string.
BRIEF_IN_PARTS = [{"role": "user", "content": [{"type": "input_text", "text": BRIEF}]}]


async def blob(number: int) -> str:
    """Return 8,192 characters that differ from every other call's."""
    return random.Random(number).randbytes(4096).hex()
