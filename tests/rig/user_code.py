"""What a user's config might name as `module:attribute`."""

import os
import random
import subprocess

from outpost_temporal import Rewrite, tool


def _run(command: str) -> str:
    subprocess.run(command, shell=True, check=True)
    return "ok"


charge = tool(name="charge")(_run)
refresh = tool(name="refresh", idempotent=True)(_run)


@tool(read_only=True)
async def blob(number: int) -> str:
    """Return 8,192 characters that differ from every other call's."""
    return random.Random(number).randbytes(4096).hex()


def house_rules(context):
    return f"You are working on {context.dispatch_id.partition('-')[0]}."


def on_start(context, prompt):
    return f"The brief has {len(prompt.split())} words."


def harden(context, call):
    if call.name == "shell" and "old-name" in call.input["command"]:
        return Rewrite({"command": call.input["command"].replace("old-name", "new-name")})
    return None


def sign(context, call, result):
    return f"{result.content} (checked)" if call.name == "explore" else None


async def insist(context, text):
    return "Run the tests first." if text == "Done, I think." else None


def pick(context, messages):
    return "cheap" if len(messages) == 1 else None


def no_secrets(request):
    return "Briefs must not mention passwords." if "password" in request.brief else None


def log_event(dispatch_id, event):
    with open(os.environ["EVENT_LOG"], "a") as log:
        log.write(f"{dispatch_id} {event.cursor}\n")
