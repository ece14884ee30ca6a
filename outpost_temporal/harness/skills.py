"""Instructions that the model loads when it needs them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.harness.tool import Tool

SKILL_FILE = "SKILL.md"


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
        import yaml

        parts = re.fullmatch(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)(.*)", text_of(data), re.DOTALL)
        try:
            head = yaml.safe_load(parts[1]) if parts else None
        except yaml.YAMLError as error:
            raise OutpostError("configuration", f"{file} does not begin with valid YAML: {error}") from None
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
