"""Commands and the check work on the clone, however the user's terminal or a copied folder leads to their checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from outpost_temporal import Repository
from outpost_temporal.sandbox.environment import keep_away, redirected
from outpost_temporal.sandbox.host import HostSandbox
from outpost_temporal.sandbox.processes import Processes
from outpost_temporal.sandbox.protocol import Site
from outpost_temporal.sandbox.relocation import Moves
from outpost_temporal.workspace.checkouts import checkouts_of
from outpost_temporal.workspace.copies import relocate_copies, stage_copies
from outpost_temporal.workspace.source import Base, Source
from tests.rig import docker
from tests.rig.repo import Repo
from tests.rig.rig import DONE, shell

# A build backend with no dependencies, so that the real pip installs the project with no network.
BACKEND = """
import os, zipfile

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    name, info = "shop-1-py3-none-any.whl", "shop-1.dist-info"
    with zipfile.ZipFile(os.path.join(wheel_directory, name), "w") as wheel:
        wheel.writestr("shop.pth", os.path.abspath("src").encode())
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: shop\\nVersion: 1\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/entry_points.txt", "[console_scripts]\\nshop-test = shop:test\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""
PROJECT = {
    ".gitignore": "__pycache__/\n.venv\nnode_modules/\n",
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "backend.py": BACKEND,
    "src/shop.py": "import dependency\nPRICE = 1\ndef test():\n    assert PRICE == 1, f'price is {PRICE}'\n",
}
BREAK = "sed -i 's/^PRICE = 1/PRICE = 22/' src/shop.py"
INSTALL = "pip install --quiet --no-index --disable-pip-version-check -e ."
FINDER = """
import importlib.util, sys
MAPPING = {{'found': {path!r}}}
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, MAPPING[name]) if name in MAPPING else None
sys.meta_path.append(Finder)
"""


def virtualenv(path, *, pip=False):
    """Make one with a package `dependency`, and return its site-packages."""
    subprocess.run([sys.executable, "-m", "venv", *([] if pip else ["--without-pip"]), path], check=True)
    (site,) = path.glob("lib/*/site-packages")
    (site / "dependency.py").touch()
    return site


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


async def test_the_check_tests_the_clone_and_pip_leaves_the_users_virtualenv_alone(rig):
    rig.repo.commit(PROJECT)
    venv = rig.repo.path / ".venv"
    virtualenv(venv, pip=True)
    subprocess.run([venv / "bin/python", "-m", *INSTALL.split()], cwd=rig.repo.path, check=True)
    before = contents(venv)
    repositories = {
        "active": {"path": rig.repo.path, "check": "shop-test"},
        "copied": {"path": rig.repo.path, "check": ".venv/bin/shop-test", "copy": [".venv"]},
    }
    rig.spawn(
        environment={"PATH": f"{venv}/bin:{os.environ['PATH']}"},
        repositories=repositories,
        state_dir=rig.folder / "Application Support é",
    )

    for name, activate in (("active", "true"), ("copied", ". .venv/bin/activate")):
        command = f"{BREAK} && {activate}; shop-test 2>&1 | tail -1 > log; {INSTALL}; echo pip=$? >> log"
        result = await rig.run([shell(command), DONE], repository=name)

        assert rig.repo.show(result.branch, "log") == "AssertionError: price is 22\npip=0\n"
        assert result.check.exit_code == 1 and "price is 22" in result.check.output
        assert contents(venv) == before
        assert [warning for warning in result.warnings if "check_rounds" not in warning] == []


@pytest.mark.needs("docker")
async def test_a_copied_virtualenv_imports_the_clone_in_docker(rig):
    rig.repo.commit(PROJECT)
    venv = rig.repo.path / ".venv"
    site = virtualenv(venv)
    # As if made by a Python that the image has too.
    site = site.parent.rename(venv / "lib/python3.11") / "site-packages"
    (venv / "pyvenv.cfg").write_text("home = /usr/bin\n")
    (venv / "bin/python").unlink()
    (venv / "bin/python").symlink_to("/usr/bin/python3")
    (site / "shop.pth").write_text(f"{rig.repo.path}/src\n")
    script(venv / "bin/shop-test", f"#!{venv}/bin/python\nimport shop\nshop.test()\n")
    repository = {"path": rig.repo.path, "check": ". .venv/bin/activate && shop-test", "copy": [".venv"]}
    rig.spawn(
        repositories={"shop": repository}, sandbox=docker.sandbox_table(), environment=docker.environment()
    )

    result = await rig.run([shell(BREAK), DONE])

    assert result.check.exit_code == 1 and "price is 22" in result.check.output
    assert "a link to /usr/bin/python3" in "".join(result.warnings)


class Machine:
    """A checkout and a clone whose files say which of the two they are in."""

    def __init__(self, folder):
        self.folder, self.repo = folder, Repo(folder / "my shöp")
        self.checkout, self.site = self.repo.path, Site("one", folder / "state folder")
        for top, name in ((self.checkout, "checkout"), (self.site.workspace, "clone")):
            for module in ("src/plain.py", "other/found.py"):
                script(top / module, f"print({name!r})\n")
            script(top / "bin/tool", f"#!/bin/sh\necho {name}\n")

    async def prepare(self, *path, **variables):
        """Returns the warnings."""
        path = ":".join([*map(str, path), "/usr/bin", "/bin"])
        self.environment = {"PATH": path, "HOME": str(self.folder / "home"), **variables}
        return await keep_away(self.site, await checkouts_of(self.checkout), self.environment)

    async def run(self, command):
        env = await redirected(self.site, self.environment)
        done = subprocess.run(command, shell=True, cwd=self.site.workspace, env=env, capture_output=True)
        return (done.stdout + done.stderr).decode().strip()

    async def copy(self, *paths):
        """Returns the warnings."""
        source, base = Source(self.checkout), Base(branch="b", commit="HEAD", exists=False)
        repository = Repository(path=self.checkout, copy=paths)
        await stage_copies(self.site, source, base, repository)
        warnings = await relocate_copies(Processes(HostSandbox(), self.site, 1), source, repository)
        subprocess.run(["cp", "-RPp", f"{self.site.control}/copy/.", self.site.workspace], check=True)
        return warnings


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def install_editable(site, checkout):
    (site / "plain.pth").write_text(f"# A comment\r\n{checkout}/src\r\n")
    (site / "__editable___found_finder.py").write_text(FINDER.format(path=f"{checkout}/other/found.py"))
    (site / "__editable__.found.pth").write_text("import __editable___found_finder\n")


@pytest.mark.parametrize("kind", ["outside", "copied", "copied link", "of another worktree"])
async def test_an_editable_install_leads_to_the_clone(machine, kind):
    venv = machine.checkout / ".venv" if kind == "copied" else machine.folder / "venv"
    site, installed = virtualenv(venv), machine.checkout
    if kind == "of another worktree":
        machine.repo.git("worktree", "add", "-q", installed := machine.folder / "second")
    if kind == "copied link":
        (machine.checkout / ".venv").symlink_to(venv)
    install_editable(site, installed)
    script(venv / "bin/tests", f"#!{venv}/bin/python\nimport dependency, plain, found\n")

    if copied := kind.startswith("copied"):
        assert await machine.copy(".venv") == []
    assert await machine.prepare(*([] if copied else [venv / "bin"])) == []

    activate = ". .venv/bin/activate; " if copied else ""
    assert await machine.run(f"{activate}tests; python -c 'import plain'") == "clone\nclone\nclone"


async def test_a_relative_or_linked_folder_in_a_pth_file_leads_to_the_clone(machine):
    site = virtualenv(machine.checkout / ".venv")
    (machine.folder / "link").symlink_to(machine.checkout)
    (site / "a.pth").write_text(f"../../../../src\n{machine.folder}/link/other\n")
    await machine.copy(".venv")
    await machine.prepare(machine.checkout / ".venv/bin", VIRTUAL_ENV=f"{machine.checkout}/.venv")

    for python in ("python", '"$VIRTUAL_ENV/bin/python"', ".venv/bin/python"):
        assert await machine.run(f"{python} -c 'import plain, found'") == "clone\nclone"


async def test_an_editable_install_in_the_users_own_site_packages_leads_to_the_clone(machine):
    python, local = Path(sys.executable).resolve(), machine.folder / "home/.local"
    (site := local / "lib/python{}.{}/site-packages".format(*sys.version_info)).mkdir(parents=True)
    install_editable(site, machine.checkout)
    script(local / "bin/tests", f"#!{python}\nimport plain, found\n")

    assert await machine.prepare(local / "bin", python.parent) == []
    assert await machine.run("tests; python3 -c 'import plain'") == "clone\nclone\nclone"


async def test_folders_and_links_on_search_paths_lead_to_the_clone(machine):
    checkout, linked = machine.checkout, machine.folder / "global/bin"
    script(checkout / "node_modules/.bin/jest", "#!/bin/sh\necho checkout\n")
    script(machine.site.workspace / "bin/git", "#!/bin/sh\necho clone\n")
    linked.mkdir(parents=True)
    (linked / "linked").symlink_to(checkout / "bin/tool")

    (warning,) = await machine.prepare(
        checkout / "node_modules/.bin", checkout / "bin", linked, PYTHONPATH=f"{checkout}/src:{checkout}-2"
    )

    assert "node_modules/.bin" in warning and "`setup`" in warning
    assert await machine.run("tool; linked; command -v jest; echo $PYTHONPATH") == (
        f"clone\nclone\n{machine.site.workspace}/src:{checkout}-2"
    )
    assert (await machine.run("git --version")).startswith("git version")


async def test_a_broken_virtualenv_and_a_stale_install_are_named(machine):
    broken, stale = machine.folder / "broken", virtualenv(machine.folder / "venv") / "shop-1.dist-info"
    script(broken / "bin/python", "#!/bin/sh\nexit 1\n")
    script(broken / "pyvenv.cfg", "")
    script(stale / "direct_url.json", f'{{"dir_info": {{}}, "url": "{machine.checkout.as_uri()}"}}')

    first, second = await machine.prepare(broken / "bin", machine.folder / "venv/bin")

    assert "left off PATH" in first and "holds a copy of shop" in second
    assert str(broken) not in await machine.run("echo $PATH")


async def test_links_in_a_copy_lead_to_the_clone_and_a_binary_file_is_named(machine):
    modules = machine.checkout / "node_modules"
    script(machine.folder / "beside/file", "outside")
    script(modules / "addon.node", f"\0{machine.checkout}/lib\0")
    links = {"absolute": machine.checkout / "bin", "relative": "../bin", "leaving": "../../beside"}
    for name, target in links.items():
        (modules / name).symlink_to(target)

    (warning,) = await machine.copy("node_modules")
    await machine.prepare()

    assert "node_modules/addon.node" in warning
    command = "cd node_modules; absolute/tool; relative/tool; cat leaving/file"
    assert await machine.run(command) == "clone\nclone\noutside"


async def test_a_repository_of_dotfiles_is_not_kept_away_from(machine, monkeypatch):
    monkeypatch.setenv("HOME", str(machine.checkout))
    assert await checkouts_of(machine.checkout) == []


def test_only_whole_paths_are_moved():
    moves = Moves({Path("/a/shop"): Path("/clone")})
    others = b" /a/shop-2 /a/shopping /b/a/shop /a/shop.git"
    moved = moves.text("file", b"'/a/shop' x:/a/shop/src -I/a/shop file:///a/shop" + others)
    assert moved == b"'/clone' x:/clone/src -I/clone file:///clone" + others
