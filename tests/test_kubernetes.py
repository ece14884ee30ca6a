"""A pod as the sandbox, on a real cluster: what it is, what works in it, and what keeps it from starting."""

import base64
import tarfile
import zlib

import pytest

from outpost_temporal import Permissions, Repository, Rule
from outpost_temporal.domain.calls import ReadPatch
from outpost_temporal.event_stream import ask_host
from outpost_temporal.testing import check_sandbox
from tests.oracle.trial import Trial
from tests.rig import kubernetes
from tests.rig.clis import CLAUDE
from tests.rig.pods import Pods
from tests.rig.repo import FIXED
from tests.rig.rig import DONE, FIX, calls, failure_of, shell
from tests.rig.waiting import Gate, until
from tests.test_cli_asking import next_pending, pending

pytestmark = pytest.mark.needs("kubernetes")


async def waiting_for(run, words):
    async def says_so():
        waiting = (await run.status()).waiting_for
        return waiting and words in waiting.reason

    await until(says_so)


async def test_a_pod_passes_the_suite_for_sandboxes(rig):
    pods = Pods(rig, restricted=True)
    await check_sandbox(pods.sandbox())
    assert pods.all() == []


async def test_a_dispatch_works_in_a_restricted_pod_with_setup_steering_and_a_check(rig):
    pods, gate = Pods(rig, restricted=True), Gate()
    rig.repo.commit({".gitignore": ".env\nbuilt\n"})
    (rig.repo.path / ".env").write_text("copied\n")
    repository = Repository(
        path=rig.repo.path,
        copy=[".env"],
        setup=["echo made >built"],
        check="python3 -B test_calc.py",
        check_rounds=1,
    )
    sandbox = pods.sandbox(pod={"metadata": {"labels": {"team": "shop"}}}, cpus=0.5)
    await rig.serve(sandbox=sandbox, repository=repository)
    look = "cat .env built; id -u; git log --oneline | wc -l; ls /var/run/secrets; touch ../control/x"
    run = await rig.start([shell(look, pause=gate), DONE, *FIX])
    await gate.reached()
    (pod,) = pods.all()
    await run.steer("Mind the sign.")
    gate.open()
    result = await run.result()

    said = rig.last.results[0].splitlines()
    assert said[:4] == ["copied", "made", "1000", "2"]
    assert "No such file" in said[4] and "Read-only file system" in said[5]
    assert "Mind the sign." in rig.last.prompts and result.check.exit_code == 0
    assert rig.repo.show(result.branch, "calc.py").strip() == FIXED.strip()
    assert pod["metadata"]["labels"]["team"] == "shop"
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "500m", "memory": "600Mi"}
    assert pods.all() == [] and not list(rig.state.glob("store/sandboxes/*/*"))
    await rig.assert_nothing_left(run)


@pytest.mark.needs("agents")
async def test_a_real_cli_in_a_pod_asks_for_approval_and_its_work_so_far_can_be_read(rig):
    pods = Pods(rig)
    pods.worker("first", pods.cli(CLAUDE, permissions={"rules": [{"effect": "ask", "tools": ["shell"]}]}))
    await pods.start_gateway("first")
    run = await rig.start([CLAUDE.shell("echo approved >>first"), CLAUDE.shell("touch second"), DONE])
    await run.approve((first := await pending(run)).id)
    second = await next_pending(run, first)
    status = await run.status()
    patch = await ask_host(rig.client, status.host, status.journal, ReadPatch(repository="shop"))
    await run.deny(second.id, reason="Not that one.")
    result = await run.result()

    assert b"+approved" in zlib.decompress(base64.b64decode(patch.data))
    assert rig.repo.show(result.branch, "first") == "approved\n" and "Not that one." in rig.last.results[1]
    assert "second" not in rig.repo.files(result.branch)


async def test_links_in_a_pod_lead_neither_out_of_the_workspace_nor_past_a_rule(rig):
    pods = Pods(rig)
    rig.repo.commit({"private/key": "hidden\n"})
    permissions = Permissions(rules=[Rule(effect="deny", paths=["private/**"])], default="allow")
    await rig.serve(rig.agent(harness={"permissions": permissions}), sandbox=pods.sandbox())
    await rig.run(
        [
            shell("ln -s private side; ln -s /tmp out; ln -s calc.py alias"),
            calls(
                ("read_file", {"path": "side/key"}),
                ("write_file", {"path": "out/x", "content": "lost"}),
                ("read_file", {"path": "alias"}),
            ),
            DONE,
        ]
    )
    _, denied, outside, allowed = rig.last.results
    assert "Denied" in denied and "outside the workspace" in outside and "def add" in allowed


async def test_work_that_cannot_be_saved_leaves_the_pod_before_that_is_removed(rig):
    pods = Pods(rig)
    await rig.serve(sandbox=pods.sandbox(), store=pods.store)
    error = await rig.fail([shell("echo kept >plain; mkdir -p deep/.GIT; echo odd >deep/.GIT/file"), DONE])

    assert (
        error.code == "workspace" and "deep/.GIT/file" in error.message and "workspace.tar" in error.message
    )
    for archive in (
        *rig.state.glob("work/*/*/workspace/*.tar"),
        next(rig.folder.glob("shared store/*/*.tar")),
    ):
        with tarfile.open(archive) as tar:
            assert tar.extractfile("workspace/deep/.GIT/file").read() == b"odd\n"
    assert "plain" in rig.repo.files(error.result.branch) and pods.all() == []


@pytest.mark.parametrize(
    "sequences", [8, pytest.param(150, marks=[pytest.mark.slow, pytest.mark.timeout(1500)])]
)
async def test_random_work_in_pods_lands_exactly_or_fails_by_name(rig, sequences):
    trial = Trial(rig, docker_every=0, pods=Pods(rig))
    await trial.run(range(1, sequences + 1))
    assert trial.breaches == [] and len(trial.verdicts) == sequences


async def test_a_pod_that_can_never_start_fails_its_dispatch_with_the_cause(rig):
    pods = Pods(rig, restricted=True)
    never = {"containers": [{"name": name, "imagePullPolicy": "Never"} for name in ("agent", "files")]}
    sandboxes = {
        "could not be pulled: ErrImageNeverPull": pods.sandbox(image="localhost/absent:1", pod=never),
        # The registry's port is one of loopback's at which nothing listens.
        "could not be pulled: (ErrImagePull|ImagePullBackOff)": pods.sandbox(
            image=f"127.0.0.1:{pods.port}/absent:1", pull_timeout_s=1
        ),
        'unknown field .*"spec.nodeSelektor': pods.sandbox(pod={"nodeSelektor": {}}),
        "violates PodSecurity": pods.sandbox(pod={"hostPID": True}),
        'namespaces .*"absent.*" not found': pods.sandbox(namespace="absent"),
    }
    await rig.serve(agents={f"a{at}": rig.agent(sandbox=each) for at, each in enumerate(sandboxes.values())})
    runs = [await rig.start(agent=f"a{at}") for at in range(len(sandboxes))]
    for cause, run in zip(sandboxes, runs, strict=True):
        error = await failure_of(run)
        assert error.code == "sandbox" and pytest.RaisesExc(match=cause).matches(error), error.message
    assert pods.all() == [] and rig.model.requests == []


async def test_a_dispatch_waits_visibly_for_a_quota_and_for_a_node(rig):
    pods = Pods(rig)
    pods.kubectl("create", "quota", "none", "--hard=pods=0")
    await until(lambda: pods.all("quota")[0].get("status"))
    await rig.serve(sandbox=pods.sandbox(pod={"nodeSelector": {pods.namespace: "yes"}}))
    run, cancelled = await rig.start([shell("touch made"), DONE]), await rig.start()
    await waiting_for(run, "exceeded quota")
    pods.kubectl("delete", "quota", "none")
    for each in (run, cancelled):
        await waiting_for(each, "cannot be scheduled yet")
    await cancelled.cancel()
    await until(lambda: len(pods.all()) == 1)
    pods.kubectl("label", "nodes", "--all", f"{pods.namespace}=yes")
    assert "made" in rig.repo.files((await run.result()).branch)


@pytest.mark.parametrize("lacking", ["pods", "pods/exec"])
async def test_a_missing_right_is_named_by_the_dispatch_and_by_doctor(rig, monkeypatch, lacking):
    pods = Pods(rig)
    resources = sorted({"pods", "pods/exec"} - {lacking})
    rules = [{"apiGroups": [""], "resources": resources, "verbs": ["create", "get", "delete"]}]
    monkeypatch.setenv(
        "KUBECONFIG", str(kubernetes.kubeconfig_for(pods.namespace, rules, rig.folder / "config"))
    )
    await rig.serve(sandbox=pods.sandbox())
    error = await rig.fail()
    assert error.code == "sandbox" and "cannot" in error.message and "Grant the worker" in error.message
    with pytest.raises(type(error), match=f"may not .*create {lacking}"):
        await pods.sandbox().check_service()
    assert pods.all() == []
