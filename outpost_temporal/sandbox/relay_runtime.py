"""A copy of just enough of the worker's Python to run `relay.py` in any image.

An image need offer only a shell, which cannot forward a port. The copy brings its own loader and libraries, so it
does not matter which C library the image has.
"""

import asyncio
import os
import py_compile
import re
import shutil
import subprocess
import sys
from pathlib import Path, PurePosixPath

from outpost_temporal.domain.errors import OutpostError
from outpost_temporal.domain.text import digest
from outpost_temporal.files import locked, write_atomically
from outpost_temporal.sandbox.protocol import Site

_RELAY = Path(__file__).with_name("relay.py")
_LIST_MODULES = """
import sys
exec(open(sys.argv[1]).read(), {"__name__": "relay"})
for name, module in sys.modules.items():
    if name != "os.path" and (file := getattr(module, "__file__", None)):
        print(name, file)
"""
_LIBRARY = re.compile(r"^\s+(?:(\S+) => )?(/.+) \(0x[0-9a-f]+\)$", re.MULTILINE)


async def install_relay(site: Site, root: PurePosixPath, address: tuple[str, int], cache: Path) -> None:
    """Put the runtime in the site's `control/relay`, with a `start.sh`. `root` is the site as the sandbox sees it."""
    runtime = cache / f"relay-{digest(os.path.realpath(sys.executable), sys.version, _RELAY.read_text())}"
    cache.mkdir(mode=0o700, exist_ok=True)
    async with locked(cache / "relay-lock"):
        if not runtime.exists():
            await asyncio.to_thread(_build, runtime)
    target, inside = site.control / "relay", root / "control/relay"
    if not (target / "start.sh").exists():
        shutil.rmtree(target, ignore_errors=True)
        await asyncio.to_thread(shutil.copytree, runtime, target, copy_function=_link)
        script = (
            f"exec env -i PYTHONHOME={inside} PYTHONPATH={inside}/modules "
            f"{inside}/lib/loader --library-path {inside}/lib "
            f'{inside}/bin/relay -SsBP -X utf8 {inside}/relay.py "$1" {address[0]} {address[1]} '
            f"{root / site.gateway_socket.relative_to(site.root)}\n"
        )
        write_atomically(target / "start.sh", script.encode(), mode=0o644)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # As when the dispatches' folders are on a disk of their own.
        shutil.copy(source, target)


def _build(runtime: Path) -> None:
    draft = runtime.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    files = {"bin/relay": sys.executable, "relay.py": str(_RELAY)}
    binaries = [os.path.realpath(sys.executable)]
    for line in _output(sys.executable, "-IS", "-X", "utf8", "-c", _LIST_MODULES, str(_RELAY)).splitlines():
        name, file = line.split(" ", 1)
        if file.endswith(".py"):
            module = name.replace(".", "/") + ("/__init__" if file.endswith("/__init__.py") else "")
            py_compile.compile(file, str(draft / f"modules/{module}.pyc"), doraise=True)
        else:
            files[f"modules/{Path(file).name}"] = file
            binaries.append(file)
    for binary in binaries:
        for name, file in _LIBRARY.findall(_output("ldd", binary)):
            is_loader = not name and Path(file).name.startswith("ld")
            files["lib/loader" if is_loader else f"lib/{Path(name or file).name}"] = file
    if "lib/loader" not in files:
        raise _unusable("`ldd` names no loader for it")
    for name, file in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, draft / name)
    for path in (draft, *draft.rglob("*")):
        path.chmod(0o755)
    draft.rename(runtime)


def _output(*command: str) -> str:
    """The exit code is not looked at: musl's `ldd` fails on an extension module, yet lists its libraries."""
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False).stdout
    except (FileNotFoundError, subprocess.TimeoutExpired) as error:
        raise _unusable(str(error)) from None


def _unusable(cause: str) -> OutpostError:
    return OutpostError(
        "sandbox",
        f"The worker's Python cannot be copied into a container, to reach the gateway: {cause}. "
        "Run the worker on a dynamically linked Python, or set gateway = false and no egress.",
    )
