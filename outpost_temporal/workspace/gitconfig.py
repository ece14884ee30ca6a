"""The user's git config, as far as it applies in a clone.

On the host, git would read their global config, and in a container none. So every setting that decides what gets
committed is written into the clone's own config, where it gives the same outcome in both.
"""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from outpost_temporal.workspace.git import ask_git
from outpost_temporal.workspace.repository import Repository
from outpost_temporal.workspace.source import Source

_FIXED = {
    "commit.gpgSign": "false",
    "tag.gpgSign": "false",
    "core.safecrlf": "false",
    "core.fsmonitor": "false",
    "core.excludesFile": os.devnull,  # Its rules are in the clone's `info/exclude`.
    "core.attributesFile": "../control/attributes",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
_LINE_ENDINGS = {"core.autocrlf": "false", "core.eol": "native"}
_FILTER_KEY = re.compile(r"filter\.(?!lfs\.[a-z]+$).+\.(clean|smudge|process|required)")


@dataclass(frozen=True)
class UserConfig:
    """The settings that hold in a source repository: the system's, the user's and its own."""

    source: Source
    values: Mapping[str, str]

    @classmethod
    async def of(cls, source: Source) -> Self:
        fields = (await source.git("config", "--list", "--show-scope", "-z")).split("\0")[:-1]
        values = {}
        for scope, entry in zip(fields[::2], fields[1::2], strict=True):
            key, has_value, value = entry.partition("\n")
            if scope != "command":  # Those are the worker's own overrides.
                values[key] = value if has_value else "true"
        return cls(source, values)

    def identity(self, repository: Repository) -> tuple[str, str]:
        """The name and the address for commits."""
        if repository.author:
            name, _, address = repository.author.removesuffix(">").rpartition(" <")
            return name, address
        return self.values.get("user.name") or "Outpost", self.values.get("user.email") or "outpost@localhost"

    def for_clone(self, repository: Repository, filters: Collection[str]) -> bytes:
        """A config file for the clone. It holds no remote, credential or hook. `filters` are those in use."""
        name, address = self.identity(repository)
        settings = _FIXED | {key: self.values.get(key, usual) for key, usual in _LINE_ENDINGS.items()}
        for section in ("user", "author", "committer"):
            # The last two outrank the first, so they are set only to overrule the user's own.
            if section == "user" or {f"{section}.name", f"{section}.email"} & self.values.keys():
                settings |= {f"{section}.name": name, f"{section}.email": address}
        if (
            "core.hookspath" in self.values
        ):  # Not always, since `pre-commit install` refuses to work beside it.
            settings["core.hooksPath"] = ".git/hooks"
        settings |= {key: value for key, value in self.values.items() if _FILTER_KEY.fullmatch(key)}
        defined = {key.rpartition(".")[0] for key in settings}
        for name in filters:
            if f"filter.{name}" not in defined:
                settings |= _refusing_filter(name)
        return os.fsencode("".join(config_entry(key, value) for key, value in settings.items()))

    @property
    def ignore_file(self) -> Path:
        return self._global_file("core.excludesfile", "ignore")

    @property
    def attributes_file(self) -> Path:
        return self._global_file("core.attributesfile", "attributes")

    def _global_file(self, key: str, name: str) -> Path:
        usual = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/{name}"
        return self.source.path / os.path.expanduser(self.values.get(key, usual))


async def filters_named(source: Source, commit: str) -> set[str]:
    """The content filters that a commit's attributes name, apart from LFS."""
    files = ":(glob)**/.gitattributes"
    found = await ask_git(source.path, "grep", "-hF", "--no-line-number", "filter=", commit, "--", files)
    return set(re.findall(r"^[^#\n].*\sfilter=([\w.-]+)", found or "", re.MULTILINE | re.ASCII)) - {"lfs"}


def _refusing_filter(name: str) -> dict[str, str]:
    """Git stores a file as it is if its filter is not defined. For an encrypting filter, that would be a leak."""
    refuse = f"echo 'The filter {name} is not defined in the git config of the worker.' >&2; false"
    return {
        f"filter.{name}.clean": refuse,
        f"filter.{name}.smudge": refuse,
        f"filter.{name}.required": "true",
    }


def config_entry(key: str, value: str) -> str:
    """One setting, as a config file has it."""
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    header = f"{section} {_quoted(subsection)}" if subsection else section
    return f"[{header}]\n\t{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
