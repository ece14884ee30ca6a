"""A conversation of the built-in loop, in no vendor's format."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue
from pydantic_core import from_json

from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.values import Value


class Text(Value):
    type: Literal["text"] = "text"
    text: str


class Reasoning(Value):
    """A model's thinking, or anything else in a reply that only its server understands.

    `raw` is the server's own data, sent back unchanged to its `origin` only.
    """

    type: Literal["reasoning"] = "reasoning"
    text: str = ""
    origin: str
    raw: JsonValue = None


class ToolCall(Value):
    """`arguments` is the JSON text as the model wrote it, which need not be valid."""

    type: Literal["tool_call"] = "tool_call"
    id: str
    name: str
    arguments: str

    @property
    def input(self) -> JsonValue:
        """The arguments decoded, or as they are where that fails."""
        try:
            decoded: JsonValue = from_json(self.arguments, allow_inf_nan=False)
        except ValueError:
            return self.arguments
        return decoded


class Image(Value):
    media_type: str
    data: str = Field(repr=False)
    """In base64."""

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


class ToolResult(Value):
    type: Literal["tool_result"] = "tool_result"
    call_id: str
    content: str
    is_error: bool = False
    images: tuple[Image, ...] = added(())


Block = Annotated[Text | Reasoning | ToolCall | ToolResult, Field(discriminator="type")]


class Message(Value):
    """One side's contribution. Two user messages may follow each other; either side's may be empty."""

    role: Literal["user", "assistant"]
    blocks: tuple[Block, ...]

    @classmethod
    def user(cls, *texts: str) -> "Message":
        return cls(role="user", blocks=tuple(Text(text=text) for text in texts))

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.blocks if isinstance(block, Text))

    @property
    def calls(self) -> list[ToolCall]:
        return [block for block in self.blocks if isinstance(block, ToolCall)]
