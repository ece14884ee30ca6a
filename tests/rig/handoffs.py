"""One scripted model that plays several agents, each known by its model's name."""

from outpost_temporal import ClaudeCode
from outpost_temporal.testing import Fault

FIRST, SECOND, THIRD = "claude-sonnet-5-5", "claude-haiku-4-5", "claude-opus-4-5"
NO_CREDIT = Fault(400, "Your credit balance is too low to access the Anthropic API.")


class Reticent(ClaudeCode):
    """An adapter that never says why its CLI failed."""

    def events(self, line):
        for event in super().events(line):
            yield event.model_copy(update={"provider_down": False}) if event.kind == "failure" else event


def by_model(first=(), second=(), third=()):
    """A script with a list of replies for each model. A function among them is called for its reply."""

    def script(seen):
        reply = {FIRST: first, SECOND: second, THIRD: third}[seen.model][seen.step]
        return reply() if callable(reply) else reply

    return script


def requests_of(rig, model):
    return [seen for seen in rig.model.requests if seen.model == model]


def told(seen, text):
    """How often the user's messages in a request hold the text."""
    return sum(prompt.count(text) for prompt in seen.prompts)
