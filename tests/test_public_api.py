"""The declared API: that it is complete, that it loads lazily, and that the check of `make lint` finds breaks."""

import json
import pkgutil
import re
import shutil
import subprocess
import sys
from importlib import import_module

import pytest

from outpost_temporal import ClaudeCode, Codex, OutpostError, OutpostPlugin
from outpost_temporal.adapters import AdapterOptions, Options
from outpost_temporal.host.settings import Settings
from outpost_temporal.plugin import PluginSettings
from tests import public_api
from tests.public_api import PACKAGE, PUBLIC_MODULES, ROOT

RELEASED = json.loads((ROOT / "tests/releases/0.1.0/api.json").read_text())


def edited_copy(folder, edits):
    """A folder with a copy of the package, in which each (file, pattern, replacement) was applied."""
    shutil.copytree(ROOT / PACKAGE, folder / PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
    for file, pattern, replacement in edits:
        path = folder / PACKAGE / file
        text, count = re.subn(pattern, replacement, path.read_text())
        assert count, f"{file} has no {pattern}"
        path.write_text(text)
    return folder


@pytest.mark.parametrize("path", PUBLIC_MODULES)
def test_a_public_module_declares_its_names_and_has_each(path):
    module = import_module(path)
    assert module.__all__
    assert [name for name in module.__all__ if not hasattr(module, name)] == []
    assert not hasattr(module, "Missing")


def test_the_manual_lists_the_public_modules():
    listed = re.findall(
        r"^\| `(outpost_temporal[.\w]*)` \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE
    )
    assert sorted(listed) == PUBLIC_MODULES


def test_every_type_in_a_public_signature_can_be_imported_from_a_public_module():
    assert public_api.unexported(public_api.load(ROOT)) == []


def test_a_type_that_no_public_module_exports_is_found_however_deep_it_lies(tmp_path):
    hidden = ["Commit", "Delivery", "Evaluator", "RequestOptions"]
    package = public_api.load(edited_copy(tmp_path, [("types.py", f'"{name}",', "") for name in hidden]))
    assert sorted(path.rpartition(".")[2] for path in public_api.unexported(package)) == hidden


def test_every_import_path_of_the_release_works_and_leads_to_one_object():
    for entry in RELEASED.values():
        first, *others = (pkgutil.resolve_name(":".join(path.rsplit(".", 1))) for path in entry["paths"])
        assert all(other is first for other in others), entry["paths"]


BREAKS = {
    "outpost_temporal.Routing: It can no longer be imported": ("__init__.py", r".*import Routing\n", ""),
    "outpost_temporal.Crowded: It is no longer in __all__": ("__init__.py", r'"Crowded",', ""),
    "host.pricing.Price: It can no longer be imported": ("host/pricing.py", r"(?s).+", ""),
    "Run.cancel: Public object was removed": ("client.py", r"def cancel\(", "def abort("),
    "Outpost.attach(id): Parameter was removed": ("client.py", r"attach\(self, id:", "attach(self, name:"),
    "Run.events(after): Parameter was removed": ("client.py", r", \*, after: int = 0", ""),
    "OutpostPlugin.__init__(observe): Parameter was removed": ("plugin.py", r" +observe: Obs.*\n", ""),
    "Outpost.start(passes): Parameter was removed": ("wire/arguments.py", r" +passes: .*\n", ""),
    "Commit.subject: Public object was removed": ("domain/outcome.py", r" +subject: .*\n", ""),
    "Turn.usd_left: Public object was removed": ("adapters/contract.py", r" +usd_left: .*\n", ""),
    "Check.__init__(signal): Parameter was added as required": (
        "domain/outcome.py",
        r"( +)exit_code: .*\n",
        r"\g<0>\1signal: int\n",
    ),
}


def test_the_check_fails_and_names_each_removed_name_parameter_and_field(tmp_path):
    command = [sys.executable, "-m", "tests.public_api", edited_copy(tmp_path, BREAKS.values())]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    assert [expected for expected in BREAKS if expected not in done.stderr] == []


def test_the_check_allows_additions(tmp_path):
    additions = [
        ("client.py", r"after: int = 0\)", "after: int = 0, limit: int = 9)"),
        ("domain/outcome.py", r"( +)subject: .*\n", r'\g<0>\1author: str = ""\n'),
    ]
    assert list(public_api.breaks(RELEASED, public_api.load(edited_copy(tmp_path, additions)))) == []


@pytest.mark.parametrize(
    "code",
    [
        "from outpost_temporal import Budget, Outpost, Result\nfrom outpost_temporal.types import Approval, Commit",
        "from outpost_temporal.cli import main\nsys.argv[1:] = ['--help']\nwith suppress(SystemExit): main()",
    ],
    ids=["client", "help"],
)
def test_a_client_and_the_help_load_no_worker_code(code):
    program = f"import sys\nfrom contextlib import suppress\n{code}\nprint(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    parts = set(re.findall(r"\boutpost_temporal\.(\w+)", loaded.stderr))
    assert parts
    assert not parts & {"plugin", "engines", "host", "harness", "sandbox", "store", "workflows"}


@pytest.mark.parametrize(("keywords", "model"), [(PluginSettings, Settings), (AdapterOptions, Options)])
def test_the_typed_keywords_are_those_that_are_accepted(keywords, model):
    assert keywords.__optional_keys__ == set(model.model_fields)


class Wrapped(ClaudeCode):
    def __init__(self, flavour="plain", **options):
        super().__init__(**options)
        self.flavour = flavour


@pytest.mark.parametrize(
    ("make", "misspelt", "meant"),
    [
        (OutpostPlugin, "task_queu", "task_queue"),
        (Codex, "base_ur", "base_url"),
        (Wrapped, "binry", "binary"),
    ],
)
def test_a_misspelt_keyword_is_a_configuration_error_with_the_nearest_name(make, misspelt, meant):
    with pytest.raises(OutpostError, match=f"unknown key '{misspelt}'; did you mean '{meant}'") as raised:
        make(**{misspelt: "x"})
    assert raised.value.code == "configuration"


def test_a_subclass_can_pass_its_options_on():
    assert Wrapped("mint", args=["--bare"]).options == Options(args=("--bare",))
