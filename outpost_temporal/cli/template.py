"""`init`: a first config."""

import json
import os
from pathlib import Path

from outpost_temporal.cli.choice import ALL_TOOLS, CHECK_ROUNDS, DEFAULT_MODELS, usual_provider
from outpost_temporal.cli.flags import PlaceFlags
from outpost_temporal.cli.place import DEFAULT_CONFIG, command_line, config_file, current_repository
from outpost_temporal.cli.terminal import say, show
from outpost_temporal.cli.toolchains import Found, find_commands
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import slug

_TEMPLATE = """\
# What a worker offers. A request names one repository and one agent.
task_queue = "outpost"

[repositories.{name}]
path = {path}  # relative to this file
{setup}  # runs in the agent's clone before it starts
# setup_key = ["package-lock.json"]  # in Docker or a pod, reuse setup's files while these are unchanged
# copy = [".env"]  # ignored files to bring along; never committed
# variables = {{ NODE_ENV = "test" }}  # plain values, for all commands
{check}  # runs on the saved work, when the agent is done
{check_rounds}  # how often a failed check goes back to the agent; after that the dispatch fails

[agents.coder]
provider = "{provider}"  # anthropic, openai or openai-responses
model = "{model}"
# With "shell", each dispatch waits for approval: its commands run on this machine.
# With "ask", the agent may wait for your answer to a question, for up to approval_expires_s if you set that.
tools = {tools}
# api_key_env = "MY_KEY"  # the variable that holds the key, if not the provider's usual one
# extra_instructions = "Keep the changelog up to date."  # added to the default prompt
# budget = {{ usd = 5 }}  # both the default and the ceiling
"""


async def write(given: Path | None) -> None:
    repository = await current_repository()
    if repository is None:
        raise OutpostError("configuration", f"{Path.cwd()} is not in a git repository. Go to one.")
    place = PlaceFlags(config=given)
    config = config_file(place) or Path(os.path.relpath(repository / DEFAULT_CONFIG))
    provider = usual_provider() or "anthropic"
    found = find_commands(repository)
    text = _TEMPLATE.format(
        setup=f"setup = {json.dumps(found.setup)}" if found.setup else '# setup = ["npm ci"]',
        check=f"check = {json.dumps(found.check)}" if found.check else '# check = "npm test"',
        check_rounds=f"{'' if found.check else '# '}check_rounds = {CHECK_ROUNDS}",
        name=slug(repository.name),
        path=json.dumps(os.path.relpath(repository, config.resolve().parent), ensure_ascii=False),
        provider=provider,
        model=DEFAULT_MODELS[provider],
        tools=json.dumps([*ALL_TOOLS, "ask"]),
    )
    try:
        with config.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise OutpostError("conflict", f"{config} exists. Edit it, or remove it first.") from None
    except OSError as error:
        raise OutpostError("configuration", f"{config} cannot be written: {error.strerror}.") from None
    show(str(config))
    _describe(found)
    say(f"Next: {command_line(place, 'run', 'Describe the task.')}")


def _describe(found: Found) -> None:
    if found.markers:
        say(f"Found {', '.join(found.markers)}. These commands were not tried, so look them over.")
    for command in found.setup:
        say(f"  setup: {command}")
    if found.check:
        say(f"  check: {found.check}  (a failure goes back to the agent, up to {CHECK_ROUNDS} times)")
    else:
        say("Found no test command. Set `check` in the file, so that the work is tested.", "yellow")
