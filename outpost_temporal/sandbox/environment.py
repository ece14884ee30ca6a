"""Keeping commands on the host from reaching the user's checkout by accident.

A terminal's PATH often leads there: to `.venv/bin`, to `node_modules/.bin`, or to a Python that has the project
installed as editable. A check would then test the user's files, and pass whatever the agent did.
"""

import asyncio
import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from outpost_temporal.domain.text import digest
from outpost_temporal.domain.values import Value
from outpost_temporal.files import locked, write_atomically
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.sandbox.relocation import Moves
from outpost_temporal.sandbox.stand_in import (
    is_environment,
    is_virtualenv,
    make_stand_in,
    may_import_checkout,
    python_in,
)

_SEARCH_PATHS = ("PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB", "CLASSPATH", "LD_LIBRARY_PATH")


class _Checkouts(Value):
    folders: list[Path]


class _SearchPath(Value):
    """What takes the place of one value of PATH. `environments` has each stand-in by what it stands in for."""

    folders: list[str]
    environments: dict[str, str]
    warnings: list[str]


async def keep_away(site: Site, checkouts: Sequence[Path], environment: Mapping[str, str]) -> list[str]:
    """Have `redirected` lead away from these checkouts from now on. Returns warnings about `environment`."""
    _folder(site).mkdir(exist_ok=True)
    record = _Checkouts(folders=list(checkouts)).model_dump_json().encode()
    await asyncio.to_thread(write_atomically, _folder(site) / "checkouts.json", record, durable=True)
    return (await _search_path(site, _moves(site) or Moves({}), environment)).warnings


async def redirected(site: Site, environment: Mapping[str, str]) -> dict[str, str]:
    """A command's variables, with the clone in place of the checkout wherever programs or modules are looked up."""
    result = dict(environment)
    if "PATH" not in environment or (moves := _moves(site)) is None:
        return result
    path = await _search_path(site, moves, environment)
    result["PATH"] = os.pathsep.join(path.folders)
    for name in environment.keys() & _SEARCH_PATHS:
        result[name] = os.pathsep.join(
            str((os.path.isabs(entry) and moves.path(Path(entry))) or entry)
            for entry in environment[name].split(os.pathsep)
        )
    for name in environment.keys() & {"VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"}:
        if os.path.isabs(value := environment[name]):
            result[name] = path.environments.get(os.path.realpath(value)) or str(
                moves.path(Path(value)) or value
            )
    return result


def _folder(site: Site) -> Path:
    return site.root / "environment"


def _moves(site: Site) -> Moves | None:
    try:
        checkouts = _Checkouts.model_validate_json((_folder(site) / "checkouts.json").read_bytes())
    except FileNotFoundError:
        return None
    # The state folder may be inside the checkout.
    return Moves({**dict.fromkeys(checkouts.folders, site.workspace), site.root: site.root})


async def _search_path(site: Site, moves: Moves, environment: Mapping[str, str]) -> _SearchPath:
    """It is worked out once for each value of PATH, which may change when the worker restarts."""
    entries = environment.get("PATH", os.defpath).split(os.pathsep)
    record = _folder(site) / f"{digest(*entries)}.json"

    def read() -> _SearchPath | None:
        with suppress(FileNotFoundError, ValueError):  # A power cut may have left it empty.
            return _SearchPath.model_validate_json(record.read_bytes())
        return None

    if path := read():
        return path
    async with locked(_folder(site) / "lock"):
        if not (path := read()):
            home = Path(environment.get("HOME", "/"))
            path = await asyncio.to_thread(_Builder(site, moves, home, record.with_suffix("")).build, entries)
            write_atomically(record, path.model_dump_json().encode())
    return path


class _Builder:
    """Makes a `_SearchPath`, and in `target` the folders that it adds."""

    def __init__(self, site: Site, moves: Moves, home: Path, target: Path) -> None:
        self._clone = site.workspace
        self._moves = moves
        self._home = home
        self._target = target
        self._before: dict[Path, Path] = {}
        self._dropped: set[Path] = set()
        self._environments: dict[str, str] = {}
        self._warnings: list[str] = []

    def build(self, entries: Sequence[str]) -> _SearchPath:
        folders = list(dict.fromkeys(Path(entry) for entry in entries if os.path.isabs(entry)))
        everywhere = may_import_checkout(folders, self._home, self._moves)
        for number, folder in enumerate(folders):
            if (everywhere or is_environment(folder)) and python_in(folder):
                self._stand_in(folder, self._target / f"python-{number}")
        first: list[str] = []
        last: list[str] = []
        for number, entry in enumerate(entries):
            if not os.path.isabs(entry):
                first.append(entry)
                continue
            if stand_in := self._before.get(folder := Path(entry)):
                first.append(str(stand_in))
            if folder in self._dropped:
                continue
            if not is_environment(folder) and (moved := self._in_clone(folder)):
                # Last, so that no file of the agent's takes the place of `sh`, `git` or its own CLI.
                last.append(str(moved))
                self._warn_if_missing(folder, moved)
            else:
                first += [*self._shadow_links(folder, self._target / f"links-{number}"), entry]
        return _SearchPath(
            folders=list(dict.fromkeys([*first, *last])),
            environments=self._environments,
            warnings=list(dict.fromkeys(self._warnings)),
        )

    def _stand_in(self, folder: Path, target: Path) -> None:
        if is_virtualenv(folder):
            self._dropped.add(folder)
        try:
            stand_in = make_stand_in(folder, target, self._moves, self._clone, self._home)
        except (OSError, ValueError, subprocess.SubprocessError):
            outcome = "It is left off PATH" if folder in self._dropped else "It may import your checkout"
            self._warnings.append(
                f"The Python in {folder} could not make a virtualenv for this dispatch. {outcome}. "
                "Make one in the repository's `setup`, and name its programs by their paths."
            )
            return
        if stand_in:
            self._before = dict.fromkeys(stand_in.shadows, stand_in.bin) | self._before
            self._environments[os.path.realpath(folder.parent)] = str(target)
            self._warnings += stand_in.warnings

    def _in_clone(self, path: Path) -> Path | None:
        moved = self._moves.path(path)
        return Path(moved) if moved and moved != path and moved.is_relative_to(self._clone) else None

    def _warn_if_missing(self, original: Path, moved: Path) -> None:
        if os.path.exists(original) and not moved.exists():
            self._warnings.append(
                f"PATH leads to {original}, in your checkout. Commands get the clone's "
                f"{moved.relative_to(self._clone)} instead, which git does not have. If they need it, make it in the "
                "repository's `setup`, or name its folder in `copy`."
            )

    def _shadow_links(self, folder: Path, target: Path) -> Iterator[str]:
        """A folder with the clone's version of each program that links into the checkout, as after `npm link`."""
        links = []
        with suppress(OSError), os.scandir(folder) as files:
            links = [file for file in files if file.is_symlink()]
        checkouts = tuple(map(str, self._moves.folders))
        for link in links:
            if not (resolved := os.path.realpath(link)).startswith(checkouts):
                continue  # A system has hundreds of links, and this is the quick way to pass over them.
            real = Path(resolved)
            if not is_environment(real.parent) and (moved := self._in_clone(real)):
                target.mkdir(parents=True, exist_ok=True)
                script = f'#!/bin/sh\nexec {shlex.quote(str(moved))} "$@"\n'
                write_atomically(target / link.name, os.fsencode(script), mode=0o755)
                self._warn_if_missing(real, moved)
        if target.exists():
            yield str(target)
