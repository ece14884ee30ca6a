"""The manual's examples run, its configs load, and its links lead somewhere."""

import ast
import inspect
import re
import tomllib

import pytest

from outpost_temporal.config import parse_config
from outpost_temporal.testing import Reply
from tests.rig.rig import calls
from tests.rig.worker import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    found = [
        (page, re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)) for page in PAGES
    ]
    return [
        pytest.param(text, id=f"{page.stem}-{at}") for page, texts in found for at, text in enumerate(texts)
    ]


@pytest.mark.parametrize("example", blocks("python"))
async def test_a_python_example_runs(rig, monkeypatch, capsys, example):
    rig.model.script = [calls(("write_file", {"path": "new", "content": ""})), Reply("Done."), Reply("Done.")]
    monkeypatch.chdir(rig.repo.path)
    variables = {
        "ANTHROPIC_API_KEY": "dummy",
        "ANTHROPIC_BASE_URL": rig.model.url,
        "XDG_STATE_HOME": rig.state,
        "HOME": rig.folder,
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    code = compile(
        example.replace("localhost:7233", rig.address), "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    )
    if inspect.iscoroutine(running := eval(code, {"client": rig.client, "__name__": __name__})):
        await running
    dispatches = "run.result()" in example and running is not None
    assert dispatches == ("outpost/fix-the-failing-test" in capsys.readouterr().out)


@pytest.mark.parametrize("example", blocks("toml"))
def test_a_config_example_loads(tmp_path, example):
    config = parse_config(tomllib.loads(example), tmp_path)
    assert list(config.build_agents()) == list(tomllib.loads(example).get("agents", []))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall("^#+ (.*)", file.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
        ]


def test_every_module_that_the_contributors_page_names_exists():
    named = re.findall(r"`(\w+(?:/\w+)+(?:\.py|/))`", (ROOT / "CONTRIBUTING.md").read_text())
    missing = [
        path for path in named if not any((top / path).exists() for top in (ROOT, ROOT / "outpost_temporal"))
    ]
    assert named and missing == []
