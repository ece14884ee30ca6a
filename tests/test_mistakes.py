"""A wrong request, config, key or path gets one clear message."""

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from outpost_temporal import Anthropic, Budget, OutpostError, OutpostPlugin
from tests.rig.rig import failure_of

GOOD = {"brief": "Fix it.", "agent": "coder", "repository": "shop"}
REQUESTS = [
    ([], "object with named keys"),
    (["Fix it."], "object with named keys"),
    ([GOOD, GOOD], "one JSON value"),
    ([RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{"))], "well-formed JSON"),
    ([{"carried": {}}], "unknown key 'carried'"),
    ([{**GOOD, "brief": " "}], "brief: it is empty"),
    ([{**GOOD, "brief": "x" * (2**20 + 1)}], "over the limit of 1 MiB"),
    ([{**GOOD, "deadline": 5}], "did you mean 'deadline_s'"),
    ([{**GOOD, "idle_s": -1}], "idle_s: Input should be greater than 0"),
    ([{**GOOD, "response": {"schema": {"type": "text"}}}], "no valid JSON Schema"),
    ([{**GOOD, "response": {"schema": {"$ref": "http://127.0.0.1:1/remote"}}}], "points to nothing inside"),
    ([{**GOOD, "response": {"schema": {"title": "\ud83d"}}}], "Invalid request"),
    ([{**GOOD, "metadata": {"note": "\ud83d"}}], "Invalid request"),
    ([{**GOOD, "until": [""]}], "until.0"),
    ([{**GOOD, "agent": "codr"}], "did you mean 'coder'"),
    ([{**GOOD, "agent": None}], "names no agent"),
    ([{**GOOD, "repository": "/etc"}], "unknown repository '/etc'"),
    ([{**GOOD, "repository": "moved"}], "is not a git repository"),
    ([{**GOOD, "repository": "empty"}], "no commit yet"),
    ([{**GOOD, "branch": {"name": "--force"}}], "git would refuse"),
    ([{**GOOD, "branch": {"name": "main/fix"}}], "beside main"),
    ([{**GOOD, "branch": {"base": "nowhere"}}], "no branch, tag or commit"),
    ([{**GOOD, "budget": {"total": 1001}}], "ceiling of 1,000"),
    ([{**GOOD, "agent": "unpriced", "budget": {"usd": 1}}], "no known price"),
    ([{**GOOD, "agent": "keyless"}], "needs ABSENT_KEY"),
]


async def test_a_bad_request_fails_its_workflow_with_cause_and_remedy(rig):
    rig.repo.git("init", "-q", "../empty")
    await rig.serve(
        agents={
            "coder": rig.agent(budget=Budget(total=1000), requires_approval=True),
            "unpriced": rig.agent(model="home-made"),
            "keyless": rig.agent(provider=Anthropic(base_url=rig.model.url, api_key_env="ABSENT_KEY")),
        },
        repositories={name: rig.folder / name for name in ("shop", "moved", "empty")},
    )
    for number, (arguments, complaint) in enumerate(REQUESTS):
        id = f"{rig.queue}-{number}"
        await rig.client.start_workflow("OutpostDispatch", args=arguments, id=id, task_queue=rig.queue)
        error = await failure_of(rig.outpost.attach(id))
        assert (error.code, error.result.outcome) == ("configuration", "failed")
        assert complaint in error.message
    assert (rig.model.requests, rig.clones()) == ([], [])


async def test_the_largest_brief_arrives_whole(rig):
    await rig.serve()
    await rig.run(brief="é" * 2**19)
    assert rig.last.prompts == ["é" * 2**19]


POD = '[sandbox]\nkind = "kubernetes"\nimage = "agent"\n'
AGENT = '[agents.coder]\nprovider = "anthropic"\nmodel = "m"\n'


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("task_queue = ", "not valid TOML"),
        ('taskqueue = "q"', "did you mean 'task_queue'"),
        ("orphan_s = nan", "orphan_s"),
        ('[repositories]\nshop = {path = ".", copy = ["../key"]}', "inside the repository"),
        (AGENT + "limits = {max_step = 1}", "did you mean 'max_steps'"),
        (AGENT + 'tools = ["shel"]', "did you mean 'shell'"),
        (AGENT + 'tools = ["absent:tool"]', "No module named 'absent'"),
        (AGENT + 'api_key_env = "sk-pasted-key"', "api_key_env"),
        ('[sandbox]\nimage = "agent"', 'give kind = "host", "docker" or'),
        (POD + "egress = []", "give its address as gateway"),
        (POD + 'gateway = "g:1"\nsetup_egress = []', "setup_egress widens egress"),
        (POD + 'gateway = "http://gateway"', "sandbox.gateway"),
        (POD + 'memory = "4 GB"', "sandbox.memory"),
        (POD + 'namespace = "My Team"', "sandbox.namespace"),
        ('[sandbox]\nkind = "docker"\nimage = "agent"\nuser = "0"', "sandbox.user: it must not be root"),
        (
            '[sandbox]\nkind = "docker"\nimage = "a"\n[agents.c]\ncli = "claude"\nauth = "login"',
            "never copied",
        ),
        ('[repositories]\nshop = "https://me:pasted@git.example/shop.git"', "token_env"),
        ('[repositories]\nshop = "https://pasted@git.example/shop.git"', "token_env"),
        (AGENT + 'hooks = {before_tools = "os:getcwd"}', "did you mean 'before_tool'"),
        (AGENT + 'context = {kind = "forget"}', 'give kind = "summarize"'),
        (AGENT + 'skills = ["nowhere"]', "There is no SKILL.md"),
        (
            AGENT + 'routing = {choose = "os:getcwd", models = {fast = "m"}, fallback = "fats"}',
            "did you mean 'fast'",
        ),
        (
            AGENT + 'mcp_servers = {db = {command = ["x"], url = "http://127.0.0.1"}}',
            "either a command or a url",
        ),
        (AGENT + 'permissions = {rules = [{effect = "maybe"}]}', "permissions.rules.0.effect"),
        (AGENT + 'permissions = {rules = [{effect = "deny", tools = ["writefile"]}]}', "mean 'write_file'"),
        (AGENT + 'permissions = {rules = [{effect = "deny", tools = ["edit"]}]}', "unknown tool 'edit'"),
        (AGENT + 'client = "os:getenv"', "raised TypeError"),
        (AGENT + 'skills = [{repository = "skills", tools = ["shell"]}]', "just {repository = PATH}"),
        ('observe = ["os:sep"]', "Name a function"),
        (AGENT + "subagents = {helper = {}}", "subagents.helper.description"),
        ('[repositories]\n"acme/*" = "https://git.example/acme.git"', "{name} in its url"),
        ('data_converter = "os:sep"', "must name a DataConverter"),
    ],
)
def test_a_bad_config_names_the_key_and_the_remedy(tmp_path, text, complaint):
    (tmp_path / "outpost.toml").write_text(text)
    with pytest.raises(OutpostError, match=complaint) as caught:
        OutpostPlugin.from_config(tmp_path / "outpost.toml")
    assert "pasted" not in str(caught.value)


def test_a_config_saved_on_windows_loads(tmp_path):
    (tmp_path / "my config.toml").write_bytes('\ufefftask_queue = "équipe"\r\n'.encode())
    assert OutpostPlugin.from_config(tmp_path / "my config.toml").task_queue == "équipe"
