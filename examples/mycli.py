"""An adapter for `mycli --json`, which reads a prompt on stdin. In outpost.toml: cli = "mycli:MyCli"."""

from outpost_temporal import Tokens, events
from outpost_temporal.adapters import Adapter, Command, Turn, decode


class MyCli(Adapter):
    def request(self, turn: Turn) -> Command:
        model = ["--model", self.model.name] if self.model else []
        return Command("mycli", ["--json", *model], stdin=turn.text)

    def events(self, line: str) -> list[events.Event]:
        match decode(line):
            case {"type": "session", "id": id}:
                return [events.Conversation(id=id)]
            case {"type": "message", "text": text}:
                return [events.Text(text=text)]
            case {"type": "tool", "name": name, "input": input}:
                return [events.Tool(name=name, input=input)]
            case {"type": "usage", "input": input, "output": output}:
                return [events.Spend(tokens=Tokens(input=input, output=output))]
            case {"type": "error", "message": message}:
                return [events.Failed(message=message)]
        return []
