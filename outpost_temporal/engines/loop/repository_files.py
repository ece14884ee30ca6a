"""What a repository says to agents: its instructions and its skills.

A file that cannot be used is only a warning, since the operator may not be able to change the repository.
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from outpost_temporal.domain.errors import OutpostError, ToolError
from outpost_temporal.domain.text import line
from outpost_temporal.harness.encodings import wide_encoding
from outpost_temporal.harness.skills import SKILL_FILE, Skill, text_of
from outpost_temporal.harness.tool import ToolContext

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
SKILL_FOLDERS = (".agents/skills", ".claude/skills")
MAX_INSTRUCTIONS = 64_000
MAX_SKILLS = 200
_MAX_DESCRIPTION = 1024

StoredSkill = tuple[str, str, str]
"""A name, a description and instructions."""


class RepositoryFiles:
    """Reads them, masked, and collects the warnings."""

    def __init__(self, context: ToolContext) -> None:
        self.warnings: list[str] = []
        self._context = context
        self._mask = context.sandbox.mask

    async def instructions(self, present: Sequence[str]) -> tuple[str, str] | None:
        """The name and the text of the first of these files that says anything."""
        if present:
            await self._context.sandbox.catch_up()
        for name in present:
            try:
                text = self._mask(text_of(await self._read(name))).strip()
            except ToolError as error:
                self._warn(f"The repository's {name} was not read: {error}")
                continue
            if len(text) > MAX_INSTRUCTIONS:
                self._warn(f"Only the first {MAX_INSTRUCTIONS:,} characters of {name} are in the prompt.")
                text = f"{text[:MAX_INSTRUCTIONS]}\n[The file goes on. Read the rest of it.]"
            if text:
                return name, text
        return None

    async def skills(self, folders: Sequence[str]) -> list[StoredSkill]:
        """Those in these folders. Of two with one name, the first counts: folders often link to each other."""
        skills: dict[str, tuple[Skill, str]] = {}
        paths = await self._skill_files(folders)
        if paths:
            await self._context.sandbox.catch_up()
        for at, path in enumerate(paths):
            if len(skills) == MAX_SKILLS:
                if rest := sorted({Path(each).parent.name for each in paths[at:]} - skills.keys()):
                    self._warn(
                        f"Only {MAX_SKILLS} skills are loaded. These {len(rest)} are not: {', '.join(rest)}"
                    )
                break
            try:
                skill = Skill.parse(await self._read(path), Path(path))
            except (OutpostError, ToolError) as error:
                self._warn(f"A skill was not loaded: {error}")
                continue
            first, _ = skills.setdefault(name := self._mask(skill.name), (skill, path))
            if first.instructions != skill.instructions:
                self._warn(f"A skill was not loaded: {path} has the name of another, {name}. Rename one.")
        return [self._stored(skill, path) for skill, path in skills.values()]

    def _stored(self, skill: Skill, path: str) -> StoredSkill:
        instructions = f"{skill.instructions}\n\nIts files are in {Path(path).parent}/."
        return (
            self._mask(skill.name),
            self._mask(skill.description)[:_MAX_DESCRIPTION],
            self._mask(instructions),
        )

    async def _skill_files(self, folders: Sequence[str]) -> list[str]:
        """With links followed. Under `-L` only a broken one is still a link, and reading it gives the warning."""
        if not folders:
            return []
        starts = shlex.join(f"./{folder.rstrip('/')}" for folder in folders)
        broken_link = f"find -L {starts} -maxdepth 1 -type l -print0"
        listing = await self._context.sandbox.run(
            f"find -L {starts} -maxdepth 6 -name node_modules -prune -o -iname {SKILL_FILE} -print0; {broken_link}"
        )
        return sorted({path.removeprefix("./") for path in listing.stdout.split("\0")[:-1]})

    async def _read(self, path: str) -> bytes:
        """A link must not put a file into the prompt that the permissions keep from the agent."""
        if self._context.sandbox.relative(path) != path and not self._context.permits(path):
            raise ToolError(f"{path} is a link to a file that the permissions deny.")
        data = await self._context.sandbox.read(path)
        if encoding := wide_encoding(data):
            raise ToolError(f"{path} is in {encoding}. Save it as UTF-8.")
        return data

    def _warn(self, warning: str) -> None:
        self.warnings.append(line(self._mask(warning), 1000))
