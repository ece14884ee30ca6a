"""Instructions that the model loads when it needs them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.harness.tool import Tool

SKILL_FILE = "SKILL.md"
_PLAIN_ENTRY = re.compile(r"""^([\w-]+: +)([^\s|>"'{].*(?:\n +.*)*)""", re.MULTILINE)


@dataclass(frozen=True)
class FromRepository:
    """A path in the repository being worked on, read as a turn begins. If it is not there, it is skipped."""

    path: str


@dataclass(frozen=True)
class Skill:
    """Its `tools` work once it has been loaded. `folder` holds files, on the worker, that it may refer to."""

    name: str
    description: str
    instructions: str
    tools: Sequence[Tool] = ()
    folder: Path | None = None

    @classmethod
    def parse(cls, data: bytes, file: Path, *, folder: Path | None = None) -> Self:
        parts = re.fullmatch(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)(.*)", text_of(data), re.DOTALL)
        head = _front_matter(parts[1], file) if parts else None
        if not (parts and isinstance(head, dict) and isinstance(head.get("description"), str)):
            raise OutpostError(
                "configuration", f"{file} must begin with a `description:` between two lines of ---."
            )
        return cls(
            str(head.get("name") or file.parent.name),
            head["description"].strip(),
            parts[2].strip(),
            folder=folder,
        )


def _front_matter(text: str, file: Path) -> object:
    """People write `description: Use when: …`, which is no YAML, and other agents take it. So it is quoted first."""
    import yaml

    def quoted(entry: re.Match[str]) -> str:
        value = " ".join(entry[2].split())
        return entry[1] + json.dumps(value, ensure_ascii=False) if ": " in f"{value} " else entry[0]

    try:
        return yaml.safe_load(_PLAIN_ENTRY.sub(quoted, text))
    except (yaml.YAMLError, RecursionError) as error:
        raise OutpostError("configuration", f"{file} does not begin with valid YAML: {error}") from None


def skills_in(folder: Path) -> list[Skill]:
    """The skill that a folder is, or those that its subfolders are."""
    files = (
        [folder / SKILL_FILE] if (folder / SKILL_FILE).is_file() else sorted(folder.glob(f"*/{SKILL_FILE}"))
    )
    if not files:
        raise OutpostError(
            "configuration", f"There is no {SKILL_FILE} in {folder}, nor one level down. Correct the path."
        )
    return [Skill.parse(file.read_bytes(), file, folder=file.parent.resolve()) for file in files]


def text_of(data: bytes) -> str:
    return data.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def catalog(skills: Sequence[Skill]) -> str:
    entries = "\n".join(f"- {skill.name}: {' '.join(skill.description.split())}" for skill in skills)
    return (
        f"Skills. Before a task that one of these covers, call load_skill with its name.\n{entries}"
        if skills
        else ""
    )
