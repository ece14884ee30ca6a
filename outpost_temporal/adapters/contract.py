"""What Outpost needs to know about an agent CLI: how it starts, and what its output means."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol, Self, TypedDict, Unpack

from pydantic import Field, StrictBool
from pydantic_core import from_json

from outpost_temporal.adapters.asking import Oversight, PermissionRequest, QuestionRequest
from outpost_temporal.adapters.releases import Release
from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.events import Event
from outpost_temporal.domain.model import Model
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.usage import Tokens
from outpost_temporal.domain.values import Count, ExtraInstructions, Input, Url, Variable
from outpost_temporal.harness.permissions import Permissions

Auth = Literal["api_key", "token", "login"]
Wait = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]


@dataclass(frozen=True)
class ModelApi:
    """The API that a CLI calls. An adapter that declares one, and obeys `options.base_url`, can use the gateway."""

    format: Literal["anthropic", "openai", "gemini"]
    url: str
    """Where the CLI goes when it has no `base_url`."""
    url_variable: str | None = None
    """A variable from which the CLI would take another."""


@dataclass(frozen=True)
class Turn:
    """What one run of the CLI is to do. Paths are as the sandbox sees them."""

    text: str
    id: str
    """A UUID of this turn's own, for a CLI that wants to be given ids."""
    workspace: str
    resume: str | None = None
    """The conversation to go on with, or with `fork` to branch from."""
    fork: bool = False
    live: bool = False
    """Whether stdin stays open, for the adapter's `live_input`."""
    isolated: bool = False
    """Whether the sandbox is a boundary, so that the CLI's own may be switched off."""
    auth: Auth = "login"
    key: str | None = field(default=None, repr=False)
    """The API key or token, unless `auth` is `login` or the server needs none."""
    usd_left: float | None = None
    metered: bool = False
    """Whether the gateway counts every request. `key` is then a placeholder, and `options.base_url` the gateway's."""
    egress: bool = False
    """Whether the sandbox has an egress list. The gateway then refuses the vendor's own search and fetch tools."""
    trust_settings: bool = True
    """Whether the CLI may run the hooks and servers that the repository's own settings files name."""

    @classmethod
    def sample(cls) -> "Turn":
        return cls("Say hello.", "00000000-0000-4000-8000-000000000000", "/workspace")


@dataclass(frozen=True)
class Command:
    """A program to run in the workspace, without a shell. Secrets belong in `environment`."""

    executable: str
    arguments: Sequence[str] = ()
    stdin: str = ""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)


class Heard(NamedTuple):
    """How many more messages a line confirms, and what to write in answer to it."""

    consumed: int = 0
    replies: Sequence[str] = ()
    subagent: str | None = None
    """Whose line it is, if not the main agent's, where the line alone does not tell. Its events get this name."""
    asks: Sequence[PermissionRequest | QuestionRequest] = ()
    """What the CLI now waits for. Outpost writes each one's `reply` once, when rules or a person have decided."""
    withdrawn: Sequence[str] = ()
    """The ids of earlier `asks` for which it waits no longer."""
    events: Sequence[Event] = ()
    """What the line means, where that depends on earlier lines. These come before those of `Adapter.events`."""


class LiveInput(Protocol):
    """One process's stdin protocol. After a worker's restart, the same calls must give the same results."""

    def encode(self, text: str) -> str:
        """What to write for an instruction. It is called only once the prompt has been confirmed."""

    def read(self, line: str) -> Heard:
        """Look at each line of stdout. The prompt is the first message to confirm."""


class AdapterOptions(TypedDict, total=False):
    """An adapter's keyword arguments. Each means what the same key of an agent in `outpost.toml` does."""

    binary: str | None
    args: Sequence[str]
    base_url: str | None
    api_key_env: str | Literal[False] | None
    auth: Auth | None
    max_output_bytes: int
    background_wait_s: float
    gateway: bool | None
    extra_instructions: str
    permissions: Permissions | None
    questions: bool
    ask_wait_s: float
    bootstrap: bool


class Options(Input):
    """`AdapterOptions`, checked and with their defaults. An adapter reads them as `self.options`."""

    binary: str | None = None
    args: tuple[str, ...] = ()
    base_url: Url | None = None
    api_key_env: Variable | Literal[False] | None = None
    auth: Auth | None = None
    max_output_bytes: Count = 2**20
    background_wait_s: Wait = 60
    gateway: StrictBool | None = None
    extra_instructions: ExtraInstructions = ""
    permissions: Permissions | None = None
    questions: StrictBool = False
    ask_wait_s: Wait = 300
    bootstrap: StrictBool = False


class Adapter(ABC):
    """Implement `request` and `events`. Each other member declares one thing that the CLI can do."""

    model_options: ClassVar[Sequence[Literal["reasoning", "max_output_tokens", "cache"]]] = ()
    takes_instructions: ClassVar[bool] = False
    """Whether it passes `options.extra_instructions` on by itself. If not, they go before the first prompt."""
    resumable: ClassVar[bool] = False
    forkable: ClassVar[bool] = False
    requires_finished: ClassVar[bool] = False
    """Whether an exit without a `Finished` event is a failure."""
    requires_answer: ClassVar[bool] = False
    """Whether a turn must end with words. If it does not, the agent is asked again a few times, and then fails."""
    ignores_sigterm: ClassVar[bool] = False
    """Whether it would go on working while it is being stopped. It is then killed at once."""
    reports_usd: ClassVar[bool] = False
    oversight: ClassVar[Oversight | None] = None
    """Set it if, given `options.permissions`, the CLI's tool calls come as `Heard.asks`."""
    asks_questions: ClassVar[bool] = False
    """Whether, given `options.questions`, its questions do."""
    api: ClassVar[ModelApi | None] = None
    can_log_in: ClassVar[bool] = True
    """Whether it can run on the user's own login. If not, it always gets a private home."""
    key_variables: ClassVar[Mapping[Auth, str]] = {}
    """For each kind of `auth` with a secret, the variable in which the CLI looks for it."""
    home_variable: ClassVar[str] = "HOME"
    """The variable that is pointed at the private home."""
    conversation_paths: ClassVar[Sequence[str]] = ()
    """What to keep of the private home after a turn, so that a new sandbox can resume."""
    _npm_release: ClassVar[Release | None] = None
    """What `bootstrap` installs. Only the built-in CLIs have one."""

    options = Options()
    model: Model | None = None

    def __init__(self, **options: Unpack[AdapterOptions]) -> None:
        self.options = parse(Options, options, f"{self.name} options")

    @abstractmethod
    def request(self, turn: Turn) -> Command:
        """The command for a turn. The options `binary` and `args` are applied to it."""

    @abstractmethod
    def events(self, line: str) -> Iterable[Event]:
        """What a line of stdout means, from that line alone. Skip those you do not know: to raise fails the turn."""

    def live_input(self, turn: Turn) -> LiveInput:
        """Lets instructions be written to the running process."""
        raise NotImplementedError

    def is_routine(self, line: str) -> bool:
        """Whether a line of JSON that gave no event is of a type that is expected. Any other is shown as `raw`."""
        return False

    def quota(self, text: str) -> bool:
        """Whether a failure's message, or a line of its stderr, says that the quota is spent."""
        return False

    def lost_conversation(self, text: str) -> bool:
        """Likewise, whether it says that the conversation to resume is gone."""
        return False

    def home_files(self, turn: Turn) -> Mapping[str, str]:
        """Credentials and configuration to install in the private home, by relative path."""
        return {}

    def forbidden_paths(self, turn: Turn) -> Sequence[str]:
        """Settings files that the CLI must not obey in this turn, and cannot be told to ignore. One fails the turn."""
        return ()

    def relocate(self, turn: Turn, files: Mapping[str, bytes]) -> Mapping[str, bytes]:
        """The files under `conversation_paths`, changed as it takes to resume in another sandbox."""
        return files

    def usage_command(self, conversation: str) -> Command:
        """A command that prints a conversation's totals for `usage_result`, within five seconds."""
        raise NotImplementedError

    def usage_result(self, stdout: str) -> Tokens:
        raise NotImplementedError

    def transcript_usage(self, conversation: str, files: Mapping[str, bytes]) -> Tokens | None:
        """A conversation's totals, from the files under `conversation_paths`. They replace those of events."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        return type(self).__name__

    def has(
        self, capability: Literal["live_input", "home_files", "usage_command", "transcript_usage"]
    ) -> bool:
        return getattr(type(self), capability) is not getattr(Adapter, capability)

    def bind(self, model: Model | None) -> Self:
        """A copy for this model. Override it to refuse more than the options that are not in `model_options`."""
        for option in ("reasoning", "max_output_tokens", "cache", "images"):
            if model and getattr(model, option) is not None and option not in self.model_options:
                raise OutpostError("configuration", f"{self.name} has no {option} setting. Remove it.")
        if self.options.bootstrap and self._npm_release is None:
            raise OutpostError(
                "configuration",
                f"{self.name} is no built-in CLI, so `bootstrap` has no version of it to install. "
                "Remove that key, and put the program in the sandbox's image.",
            )
        if self.options.bootstrap and self.options.binary:
            raise OutpostError(
                "configuration",
                f"{self.name} has both `bootstrap` and `binary`, and each chooses its program. Remove one.",
            )
        bound = copy.copy(self)
        bound.model = model
        return bound


def release_of(adapter: Adapter | type[Adapter]) -> Release | None:
    """The tested release of a built-in CLI, which a subclass of its adapter shares. None for any other."""
    return adapter._npm_release


def check_asking(adapter: Adapter, *, live_input: bool) -> None:
    """Raise a `configuration` error unless the adapter's `permissions` and `questions` can take effect."""
    options = adapter.options
    for key, is_able in (("permissions", adapter.oversight), ("questions", adapter.asks_questions)):
        if getattr(options, key) and not is_able:
            raise OutpostError(
                "configuration", f"{adapter.name} has no way to honour {key}. Remove that key."
            )
        if getattr(options, key) and not live_input:
            raise OutpostError(
                "configuration",
                f"{adapter.name} has {key}, which need a sandbox with live input. Use another.",
            )
    if options.permissions and adapter.oversight:
        adapter.oversight.check(options.permissions, adapter.name)


def decode(line: str) -> dict[str, Any]:
    """The JSON object on a line, or an empty one for a banner or anything else."""
    try:
        # The faster parser refuses half a surrogate pair, which JavaScript writes when it cuts a string.
        value = json.loads(line) if "\\ud" in line else from_json(line)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
