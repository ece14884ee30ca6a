"""A dispatch's own virtualenv, which stands in for a Python on the user's PATH.

It reads the user's packages where they are, so it is quick to make. But their editable installs lead into the clone,
and what `pip` installs stays in the stand-in: pip does not uninstall from outside its own environment.
"""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from outpost_temporal.domain.values import Value
from outpost_temporal.sandbox.relocation import Moves, read_text

_TIMEOUT_S = 60
_SITE_FOLDERS = (
    "lib/python*/*-packages",
    "lib/python/site-packages",  # A user's own, on macOS.
    "versions/*/lib/python*/site-packages",  # Behind pyenv's shims.
    "installs/python/*/lib/python*/site-packages",  # Behind those of asdf and mise.
)
_CREATE = """
import sys
sys.path[:] = filter(None, sys.path)  # Import nothing from the current folder.
import json, os, site, sysconfig, venv
venv.create(sys.argv[1], symlinks=True)
own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
scripts = [sysconfig.get_path("scripts")] + [os.path.join(site.getuserbase(), "bin") for _ in own]
sites = [folder for folder in sys.path if folder in own + site.getsitepackages()]
print(json.dumps({"executable": sys.executable, "scripts": scripts, "sites": sites}))
"""


class _Python(Value):
    """What an interpreter says of itself: where it is, and where its scripts and packages are installed."""

    executable: Path
    scripts: list[Path]
    sites: list[Path]


@dataclass(frozen=True)
class StandIn:
    """`bin` goes on PATH before each folder in `shadows`."""

    bin: Path
    shadows: list[Path]
    warnings: list[str]


def python_in(folder: Path) -> str | None:
    return shutil.which("python3", path=folder) or shutil.which("python", path=folder)


def is_virtualenv(folder: Path) -> bool:
    """Whether this folder of PATH is a virtualenv's."""
    return os.path.isfile(folder.parent / "pyvenv.cfg")


def is_environment(folder: Path) -> bool:
    return is_virtualenv(folder) or os.path.isdir(folder.parent / "conda-meta")


def may_import_checkout(folders: Iterable[Path], home: Path, moves: Moves) -> bool:
    """Whether any Python near these folders of PATH has the checkout installed. It starts none of them."""
    prefixes = {home / ".local", *home.glob("Library/Python/*"), *(folder.parent for folder in folders)}
    return _imports_checkout(
        (site for prefix in prefixes for pattern in _SITE_FOLDERS for site in prefix.glob(pattern)), moves
    )


def make_stand_in(folder: Path, target: Path, moves: Moves, clone: Path, home: Path) -> StandIn | None:
    """Make one in `target` for the Python in `folder`. None for a system's Python that lacks the checkout.

    Raises `OSError`, `ValueError` or `SubprocessError` if that Python does not work.
    """
    shutil.rmtree(target, ignore_errors=True)
    printed = subprocess.run(
        [python_in(folder) or "python3", "-c", _CREATE, target],
        cwd=clone,  # A shim chooses its Python by the folder.
        env={"HOME": str(home), "PATH": os.pathsep.join([str(folder), os.defpath])},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_TIMEOUT_S,
        check=True,
    ).stdout
    python = _Python.model_validate_json(printed.strip().rpartition(b"\n")[2])
    if not (is_environment(folder) or _imports_checkout(python.sites, moves)):
        return None
    prefix = python.executable.parent.parent
    # The environment may be in the checkout itself, and its own files stay where they are.
    own = [prefix, prefix.resolve()] if moves.path(prefix) not in (None, clone) else []
    staying = Moves(moves.folders | dict.fromkeys(own, prefix))
    (site,) = target.glob("lib/*/site-packages")
    _borrow_packages(python.sites, site, staying)
    interpreters: dict[Path, PurePath] = {
        old / file.name: file
        for old in (python.executable.parent, python.executable.parent.resolve())
        for file in (target / "bin").iterdir()
    }
    for scripts in python.scripts:
        _copy_scripts(scripts, target / "bin", Moves(staying.folders | interpreters), python)
    warnings = [warning for each in python.sites for warning in stale_installs(each, moves)]
    return StandIn(target / "bin", [folder, *python.scripts], warnings)


def _startup_files(site: Path) -> Iterator[tuple[Path, bytes]]:
    """The files by which an editable install is found. A `-nspkg.pth` works only beside its package."""
    for pattern in ("*.pth", "*.egg-link", "*editable*.py", "_*.py"):
        for file in site.glob(pattern):
            if not file.name.endswith("-nspkg.pth") and (data := read_text(file)) is not None:
                yield file, data


def _with_paths_moved(file: Path, data: bytes, moves: Moves) -> bytes:
    """A line of a `.pth` file is code, or a folder. That may be relative, or lead through a link."""
    if file.suffix != ".pth":
        return moves.text(file.name, data)
    lines = []
    for line in data.removeprefix(b"\xef\xbb\xbf").splitlines():
        if not line.strip() or line.startswith((b"#", b"import ", b"import\t")):
            lines.append(moves.text(file.name, line))
        else:
            folder = file.parent / os.fsdecode(line.rstrip())
            lines.append(os.fsencode(moves.path(folder) or folder))
    return b"\n".join(lines) + b"\n"


def _imports_checkout(sites: Iterable[Path], moves: Moves) -> bool:
    return any(
        _with_paths_moved(file, data, moves) != _with_paths_moved(file, data, Moves({}))
        for site in sites
        for file, data in _startup_files(site)
    )


def _borrow_packages(sites: Sequence[Path], target: Path, moves: Moves) -> None:
    """Python does not read the `.pth` files of a folder that another one names, so only these copies count."""
    for site in reversed(sites):
        for file, data in _startup_files(site):
            if file.suffix != ".py" or moves.mentioned_in(data):
                (target / file.name).write_bytes(_with_paths_moved(file, data, moves))
    # The name sorts first, since the others may import from these folders.
    (target / "!borrowed.pth").write_bytes(b"".join(os.fsencode(site) + b"\n" for site in sites))


def _copy_scripts(folder: Path, target: Path, moves: Moves, python: _Python) -> None:
    """Have commands such as `pytest` and `pip` start the stand-in. Of a virtualenv, take the other programs too."""
    interpreter, take_all = os.fsencode(python.executable.parent / "python"), is_virtualenv(folder)
    for file in folder.glob("*"):
        if os.path.lexists(copy := target / file.name):
            continue
        data = read_text(file)
        if data is not None and (take_all or interpreter in data[:1024]):
            copy.write_bytes(moves.text(file.name, data))
            shutil.copymode(file, copy)
        elif take_all:
            copy.symlink_to(file)


def stale_installs(site: Path, moves: Moves) -> Iterator[str]:
    """A warning for each package that was copied from the checkout when it was installed."""
    for file in site.glob("*.dist-info/direct_url.json"):
        data = (read_text(file) or b"").replace(b'": ', b'":')
        if moves.mentioned_in(data) and b'"dir_info"' in data and b'"editable":true' not in data:
            yield (
                f"{site} holds a copy of {file.parent.name.partition('-')[0]} from your checkout, which tests may "
                "import in place of the agent's work. Install it there with `pip install -e`."
            )
