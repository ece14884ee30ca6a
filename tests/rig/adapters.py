"""Adapters for `tests/rig/mycli`, each with other capabilities."""

from pathlib import Path

from examples.mycli import MyCli
from outpost_temporal import Tokens, events
from outpost_temporal.adapters import Command, decode

MYCLI = str(Path(__file__).with_name("mycli"))


class Resumable(MyCli):
    resumable = forkable = True

    def request(self, turn):
        resume = ["--fork" if turn.fork else "--resume", turn.resume] if turn.resume else []
        # The nudge after an interruption is prose, which this CLI cannot obey.
        text = 'say "went on: $*"; spend 1' if turn.text.startswith("You were interrupted") else turn.text
        return Command("mycli", resume, text)

    def quota(self, text):
        return "out of tokens" in text


class Strict(MyCli):
    requires_finished = True

    def events(self, line):
        if line == "boom":
            raise KeyError("boom")
        return [events.Finished()] if line == "finished" else super().events(line)


class Probed(Resumable):
    def events(self, line):
        match decode(line):
            case {"type": "total", "input": input}:
                return [events.Spend(tokens=Tokens(input=input), cumulative=True)]
        return super().events(line)

    def usage_command(self, conversation):
        return Command("mycli", ["usage", conversation])

    def usage_result(self, stdout):
        return Tokens(input=int(stdout))


class Transcribed(Resumable):
    conversation_paths = (".mycli/log",)

    def home_files(self, turn):
        return {".mycli/auth.json": f'{{"key": "{turn.key}"}}'}

    def transcript_usage(self, conversation, files):
        return Tokens(input=len(files[".mycli/log"].splitlines()))
