"""`setup_key`: when an earlier `setup` is reused, and when it must not be."""

import ensurepip
import io
import os
import uuid

import pytest

from outpost_temporal import Repository
from outpost_temporal.store import setups
from outpost_temporal.store.setups import NotKept, Setups
from tests.rig.rig import DONE, shell
from tests.rig.sandboxes import IN_A_POD, IN_DOCKER, sandbox_of
from tests.test_own_checkout import INSTALL, PROJECT

# Each real run leaves a number of its own, in the workspace and in the home.
SCRIPT = "mkdir -p out && cat /proc/sys/kernel/random/uuid | tee out/run > ~/run\n"
FILES = {".gitignore": "out/\n.env\n__pycache__/\n", "lock": "1\n", "setup.sh": SCRIPT}


def repository(rig, *more, **keys):
    return Repository(path=rig.repo.path, setup=["sh setup.sh", *more], **{"setup_key": ["lock"]} | keys)


async def run(rig, then="true", **options):
    """The number of the setup whose files the agent found, and the result."""
    report = f"report-{uuid.uuid4().hex}"
    command = shell(f"cmp out/run ~/run && cp out/run {report} && {then}")
    result = await rig.run(lambda seen: DONE if seen.step % 2 else command, **options)
    return rig.repo.show(result.branch, report), result


@pytest.mark.parametrize(
    "kind", [pytest.param("docker", marks=IN_DOCKER), pytest.param("pod", marks=IN_A_POD)]
)
async def test_a_reused_editable_install_imports_the_new_clone(rig, kind):
    (pip,) = (wheel for wheel in os.scandir(f"{ensurepip.__path__[0]}/_bundled") if "pip-" in wheel.name)
    with open(pip, "rb") as wheel:
        rig.repo.commit(PROJECT | FILES | {"pip.whl": wheel.read(), "src/shop.py": "PRICE = 1\n"})
    setup = [
        "python3 -m venv --without-pip .venv && echo '*' > .venv/.gitignore",
        f".venv/bin/python pip.whl/{INSTALL}",
        ".venv/bin/python -c 'import shop' && git config shop.hooked yes && touch lock",
    ]
    await rig.serve(repository=repository(rig, *setup), sandbox=sandbox_of(rig, kind))
    first, result = await run(rig, "echo poison | tee out/run ~/run")
    assert result.warnings == []

    rig.repo.commit({"src/shop.py": "PRICE = 2\n"})
    look = "{ .venv/bin/python -c 'import shop; print(shop.PRICE)'; git config shop.hooked; } > seen"
    second, result = await run(rig, look)

    assert (second, result.warnings) == (first, [])
    assert rig.repo.show(result.branch, "seen") == "2\nyes\n"
    assert len(rig.repo.git("diff", "--name-only", "main", result.branch).split()) == 2


@IN_DOCKER
async def test_a_setup_that_an_agent_wrote_feeds_no_dispatch_that_starts_elsewhere(rig):
    rig.repo.commit(FILES)
    await rig.serve(repository=repository(rig), sandbox=sandbox_of(rig, "docker"))
    first, _ = await run(rig, id="first")
    poison = "echo 2 > lock && echo 'echo poison | tee out/run > ~/run' >> setup.sh"
    continued, result = await run(rig, poison, continuation="first")
    assert continued == first

    assert (await run(rig, branch={"base": result.branch}))[0] == "poison\n"
    rig.repo.git("merge", "--quiet", result.branch)
    rig.repo.commit({"setup.sh": SCRIPT})
    assert (await run(rig))[0] not in ("poison\n", first)


@IN_DOCKER
async def test_setup_runs_again_if_its_archive_is_damaged_or_would_cover_a_tracked_file(rig):
    rig.repo.commit(FILES | {"setup.sh": f"{SCRIPT}[ -e out/settings ] || echo stale > out/settings\n"})
    await rig.serve(repository=repository(rig), sandbox=sandbox_of(rig, "docker"))
    first, _ = await run(rig)
    (archive,) = rig.state.glob("setups/*/files.tar")
    archive.write_bytes(archive.read_bytes().replace(b"stale", b"stole"))
    second, _ = await run(rig)

    (rig.repo.path / "out").mkdir()
    (rig.repo.path / "out/settings").write_text("newer\n")
    rig.repo.git("add", "--force", "out/settings")
    rig.repo.commit({})
    third, result = await run(rig)

    assert len({first, second, third}) == 3
    assert (rig.repo.show(result.branch, "out/settings"), result.warnings) == ("newer\n", [])


@IN_DOCKER
async def test_new_attributes_make_setup_run_and_a_check_on_an_outdated_one_is_a_warning(rig):
    rig.repo.commit(FILES)
    await rig.serve(repository=repository(rig, check="true"), sandbox=sandbox_of(rig, "docker"))
    first, result = await run(rig, "echo 2 > lock")
    (warning,) = result.warnings
    assert "`setup` ran before the work changed" in warning and "lock" in warning

    rig.repo.commit({".gitattributes": "lock text eol=crlf\n"})
    second, result = await run(rig)
    assert second != first and result.warnings == []


@IN_DOCKER
async def test_a_setup_that_files_cannot_stand_in_for_is_not_kept(rig, monkeypatch):
    monkeypatch.setenv("REGISTRY_TOKEN", "a-dummy/registry+token")
    rig.repo.commit(FILES)
    causes = {
        "value of REGISTRY_TOKEN": "printf me:$REGISTRY_TOKEN | base64 > ~/.auth",
        "the value of REGISTRY_TOKEN": "echo $REGISTRY_TOKEN | sed s/+/%2B/ > ~/.auth",
        "left a process running": "sleep 100 &",
        "git tracks: calc.py": "touch calc.py",
        "does not ignore: generated": "date > generated",
        "git's own records": "git update-index --assume-unchanged calc.py",
    }
    repositories = {
        f"shop{number}": repository(rig, command, setup_env=["REGISTRY_TOKEN"])
        for number, command in enumerate(causes.values())
    }
    await rig.serve(repositories=repositories, sandbox=sandbox_of(rig, "docker"))

    runs = [await rig.start([DONE], repository=name) for name in repositories]
    for cause, started in zip(causes, runs, strict=True):
        assert cause in (await started.result()).warnings[0]
    assert list(rig.state.glob("setups/*")) == []


async def test_on_the_host_setup_runs_and_the_user_is_told_why(rig):
    await rig.serve(repository=Repository(path=rig.repo.path, setup=["touch made"], setup_key=["calc.py"]))
    result = await rig.run([DONE])
    assert "made" in rig.repo.files(result.branch) and "only Docker and pods" in result.warnings[0]


def test_the_limits_hold_and_the_setup_used_longest_ago_makes_room(tmp_path, monkeypatch):
    monkeypatch.setattr(setups, "MAX_SETUP_BYTES", 10)
    monkeypatch.setattr(setups, "MAX_TOTAL_BYTES", 20)
    kept = Setups(tmp_path)
    with pytest.raises(NotKept, match="It wrote over"):
        kept.keep("big", "c", io.BytesIO(bytes(11)), (), onward=True)
    for key, content in (("a", b"first"), ("a", b"second"), ("b", bytes(10))):
        kept.keep(key, "c", io.BytesIO(content), (), onward=True)
    os.utime(kept.find("b")[0].folder / "used", (0, 0))
    kept.keep("c", "c", io.BytesIO(bytes(10)), (), onward=True)

    assert sorted(path.name[0] for path in tmp_path.glob("setups/*")) == ["a", "c"]
    assert kept.find("a")[0].lend(tmp_path / "lent") and (tmp_path / "lent").read_bytes() == b"first"
