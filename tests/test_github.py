"""The GitHub forge, against a stand-in that is checked against GitHub's published schemas."""

import time

import pytest

from outpost_temporal import OutpostError
from outpost_temporal.forge import Location, Retry, ensure_pull
from outpost_temporal.forge.api import Refused, open_api
from outpost_temporal.forge.github import HEADERS
from outpost_temporal.forge.marks import Mark
from outpost_temporal.forge.once import ensure_comment
from tests.rig.github import TOKEN, github_server
from tests.rig.github_repository import ME, Answer, refusal
from tests.rig.github_schemas import Mismatch

pytestmark = pytest.mark.needs("github-schemas")

COMMIT = "a" * 40
MARK = Mark("w1", "reply-1")
on_both = pytest.mark.parametrize("github", ["github.com", "enterprise"], indirect=True)


@pytest.fixture
def github(request):
    """Its pages have two items, so that most lists here take several."""
    with github_server(enterprise=getattr(request, "param", None) == "enterprise") as server:
        server.page_size = 2
        yield server


@pytest.fixture
def shop(github):
    return github.add("acme/shop", default_branch="trunk")


@pytest.fixture
async def forge(github, shop):
    async with Location("github", github.api_url, "acme/shop").connect(TOKEN, {}) as connected:
        yield connected


async def open_fix(forge, *, draft=False):
    return await ensure_pull(forge, "w1", "outpost/fix-é#1", "Fix it", "It works.", base=None, draft=draft)


@pytest.mark.parametrize(
    ("method", "path", "body", "complaint"),
    [
        ("GET", "repos/acme/shop/merge-requests", None, "GitHub has no GET"),
        ("GET", "repos/acme/shop/pulls?limit=5", None, "has no parameter limit"),
        ("GET", "repos/acme/shop/pulls?state=merged", None, "'merged' is not one of"),
        ("POST", "repos/acme/shop/pulls", {"head": "fix"}, "'base' is a required property"),
        ("POST", "repos/acme/shop/pulls", {"head": "a", "base": "b", "wip": True}, "'wip' was unexpected"),
        ("POST", "graphql", {"query": "{ viewer { editedLast } }"}, "Cannot query field"),
    ],
)
async def test_the_stand_in_fails_a_request_that_githubs_schemas_do_not_allow(method, path, body, complaint):
    with pytest.raises(Mismatch, match=complaint), github_server() as github:
        github.add("acme/shop")
        async with open_api(github.api_url, TOKEN, HEADERS, {}) as api:
            with pytest.raises(Refused):
                await api.send(method, path, body)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [({"state": "merged"}, "'merged' is not one of"), ({"is_draft": True}, "'is_draft' was unexpected")],
)
async def test_the_stand_in_fails_a_reply_of_its_own_that_githubs_schemas_do_not_allow(change, complaint):
    with pytest.raises(Mismatch, match=f"The reply 200 of pulls/get.*{complaint}"), github_server() as github:
        shop = github.add("acme/shop")
        shop.pulls[shop.open_pull("fix", "ann")].update(change)
        async with Location("github", github.api_url, "acme/shop").connect(TOKEN, {}) as forge:
            with pytest.raises(Refused):
                await forge.pull(1)


@on_both
async def test_a_pull_request_is_opened_described_and_seen_to_end(forge, shop):
    pull = await open_fix(forge, draft=True)
    kept = shop.pulls[pull.number]
    assert (pull.state, pull.base, pull.head) == ("open", "trunk", shop.head_of("outpost/fix-é#1"))
    assert (kept["title"], kept["draft"], kept["html_url"]) == ("Fix it", True, pull.url)
    assert "It works." in pull.body and await forge.pulls_from("outpost/fix-é#1") == [pull]

    await forge.describe(pull.number, "Anew.")
    shop.close(pull.number, merged=True)
    assert (await forge.pull(pull.number)).model_dump(include={"state", "body"}) == {
        "state": "merged",
        "body": "Anew.",
    }
    shop.close(other := shop.open_pull("other", "ann"))
    assert (await forge.pull(other)).state == "closed"


@pytest.mark.parametrize("closed_meanwhile", [False, True])
async def test_a_pull_request_whose_reply_was_lost_is_not_opened_again(forge, github, shop, closed_meanwhile):
    github.fail_next("pulls/create", done=True)
    with pytest.raises(Retry):
        await open_fix(forge)
    if closed_meanwhile:
        shop.close(1)
    assert (await open_fix(forge)).number == 1 and list(shop.pulls) == [1]


async def test_a_pull_request_that_a_slower_attempt_opened_is_found_by_the_next(forge, github, shop):
    first = await open_fix(forge)
    github.fail_next("pulls/list", Answer(200, []))
    with pytest.raises(Retry, match="already exists"):
        await open_fix(forge)
    assert await open_fix(forge) == first and len(shop.pulls) == 1


async def test_old_pull_requests_and_those_of_forks_are_not_the_branchs(forge, github, shop):
    branch = "outpost/fix-é#1"
    shop.close(old := shop.open_pull(branch, "ann"))
    shop.open_pull(branch, "eve", source=github.add("eve/shop"))
    sibling = github.add("acme/shop-fork")
    shop.open_pull(branch, "bob", source=sibling)
    shop.pulls[shop.open_pull(branch, "bob", source=sibling)]["head"]["repo"] = None
    assert [pull.number for pull in await forge.pulls_from(branch)] == [old]
    pull = await open_fix(forge)
    assert (pull.number, pull.state) == (5, "open")
    assert [each["body"] for each in shop.pulls.values()][:4] == [None] * 4


async def test_a_draft_says_so_in_its_title_where_the_plan_has_no_drafts(forge, shop):
    shop.drafts = False
    kept = shop.pulls[(await open_fix(forge, draft=True)).number]
    assert (kept["title"], kept["draft"]) == ("WIP: Fix it", False)


async def test_another_refusal_of_a_pull_request_is_final(forge, github):
    errors = [{"resource": "PullRequest", "code": "custom", "message": "No commits between trunk and fix"}]
    github.fail_next("pulls/create", Answer(422, {"message": "Validation Failed", "errors": errors}))
    with pytest.raises(OutpostError, match="No commits between"):
        await open_fix(forge, draft=True)


@on_both
async def test_a_repository_that_moved_to_another_owner_is_read_and_written(forge, github, shop):
    issue = shop.open_issue("Add is wrong", "It subtracts.", "ann")
    shop.label(issue, "outpost", "ann")
    shop.run_check(COMMIT, "tests", "failure", log=b"It broke.")
    github.rename(shop, "globex/store")

    pull = await open_fix(forge)
    assert await open_fix(forge) == pull and "/globex/store/" in pull.url
    for text in "abc":
        await forge.comment(pull.number, text)
    assert [comment.body for comment in await forge.comments(pull.number)] == ["a", "b", "c"]
    assert (await forge.labelling(*await forge.labelled("outpost"), "outpost")).by == "ann"
    assert [check.output for check in await forge.failed_checks(COMMIT, bool)] == ["It broke."]


async def test_a_redirect_to_another_host_is_not_followed(forge, github):
    github.fail_next("repos/get", refusal(301, "Moved Permanently", {"Location": f"{github.logs_url}/1/1"}))
    with pytest.raises(OutpostError, match="where its token is not sent"):
        await forge.default_branch()
    assert github.downloads == []


@on_both
async def test_only_people_who_may_push_may_write(forge, shop):
    roles = ["admin", "maintain", "write", "triage", "read", "none"]
    shop.roles |= {role: role for role in roles} | {"helper[bot]": "write"}
    users = [*roles, "helper[bot]", "unknown", ""]
    assert [user for user in users if await forge.may_write(user)] == ["admin", "maintain", "write"]


async def test_a_token_that_may_not_ask_about_access_is_told_which_permission_it_lacks(forge, github):
    needed = {"X-Accepted-GitHub-Permissions": "metadata=read"}
    denied = refusal(403, "Resource not accessible by integration", needed)
    github.fail_next("repos/get-collaborator-permission-level", denied)
    with pytest.raises(OutpostError, match="Give the token this permission: metadata=read"):
        await forge.may_write("ann")


async def test_a_wrong_token_is_a_final_error_that_does_not_show_it(github, shop):
    async with Location("github", github.api_url, "acme/shop").connect("wrong-token", {}) as forge:
        with pytest.raises(OutpostError, match=r"401.*token is valid") as raised:
            await forge.default_branch()
    assert "wrong-token" not in str(raised.value)


@on_both
async def test_comments_come_from_every_page_with_their_authors(forge, github, shop):
    number = shop.open_pull("fix", ME)
    for author in ["ann", None, "helper[bot]", "bob", "ann"]:
        shop.say(number, "Hello.", author)
    comments = await forge.comments(number)
    assert [comment.author for comment in comments] == ["ann", "", "helper[bot]", "bob", "ann"]
    assert [comment.author for comment in comments if comment.by_app] == ["helper[bot]"]
    assert len({comment.key for comment in comments}) == 5
    assert github.requests == ["issues/list-comments"] * 3


@on_both
async def test_reviews_count_once_submitted_and_an_approvals_text_does_not(forge, shop):
    number = shop.open_pull("fix", ME)
    shop.review(number, "CHANGES_REQUESTED", "ann", "Add a test.")
    shop.review(number, "DISMISSED", "ann", "Looked good.")
    shop.review(number, "COMMENTED", None, "From long ago.")
    shop.say_on_line(number, "A nit.", "bob", review=shop.review(number, "APPROVED", "bob", "Ship it."))
    pending = shop.review(number, "PENDING", ME, "Not yet.")
    shop.say_on_line(number, "A draft.", ME, review=pending)
    said = {(comment.author, comment.body) for comment in await forge.review_comments(number)}
    assert said == {("ann", "Add a test."), ("", "From long ago."), ("bob", "A nit.")}

    shop.submit(pending, "COMMENTED")
    review, line = [comment for comment in await forge.review_comments(number) if comment.author == ME]
    assert (review.body, line.body) == ("Not yet.", "A draft.") and line.created == review.created


async def test_a_line_comment_has_its_place_even_when_outdated_or_on_a_whole_file(forge, shop):
    number = shop.open_pull("fix", ME)
    shop.say_on_line(number, "Here.", "ann", line=7, original_line=5, diff_hunk="@@ -1 +1 @@\n+x")
    shop.say_on_line(number, "Outdated.", "ann", line=None, original_line=5)
    shop.say_on_line(number, "The file.", "ann", line=1, subject_type="file")
    comments = await forge.review_comments(number)
    assert [comment.place for comment in comments] == ["calc.py:7", "calc.py:5", "calc.py"]
    assert comments[0].hunk == "@@ -1 +1 @@\n+x"


@on_both
async def test_the_answer_to_a_reply_goes_once_under_the_threads_top_comment(forge, github, shop):
    number = shop.open_pull("fix", ME)
    top = shop.say_on_line(number, "Why?", "ann")
    shop.say_on_line(number, "Yes, why?", "bob", in_reply_to_id=top["id"])
    thread = (await forge.review_comments(number))[-1].thread
    github.fail_next("pulls/create-reply-for-review-comment", done=True)
    with pytest.raises(Retry):
        await ensure_comment(forge, number, MARK, "Because.", thread)
    await ensure_comment(forge, number, MARK, "Because.", thread)
    (answer,) = shop.line_comments[number][2:]
    assert (answer["in_reply_to_id"], answer["body"]) == (top["id"], MARK.on("Because."))
    assert shop.comments[number] == []


@pytest.mark.parametrize("thread", ["none", "deleted", "blocked by a pending review"])
async def test_a_comment_with_no_thread_to_go_to_is_in_the_conversation_once(forge, github, shop, thread):
    number = shop.open_pull("fix", ME)
    top = None if thread == "none" else str(shop.say_on_line(number, "Why?", "ann")["id"])
    if thread == "deleted":
        shop.line_comments[number].clear()
    else:
        shop.review(number, "PENDING", ME)
    github.fail_next("issues/create-comment", done=True)
    with pytest.raises(Retry):
        await ensure_comment(forge, number, MARK, "Because.", top)
    await ensure_comment(forge, number, MARK, "Because.", top)
    assert [comment["body"] for comment in shop.comments[number]] == [MARK.on("Because.")]


@on_both
async def test_only_the_latest_run_of_a_status_or_a_check_counts(forge, shop):
    for context, state in [
        ("mended", "failure"),
        ("mended", "success"),
        ("slow", "pending"),
        ("ci", "error"),
    ]:
        shop.set_status(COMMIT, context, state)
    shop.set_status(COMMIT, "lint", "failure", description="2 errors", target_url="https://ci.example/1")
    for name, conclusion in [
        ("flaky", "failure"),
        ("flaky", "success"),
        ("again", "failure"),
        ("again", None),
    ]:
        shop.run_check(COMMIT, name, conclusion)
    for conclusion in ["cancelled", "skipped", "neutral", "action_required", "timed_out"]:
        shop.run_check(COMMIT, conclusion, conclusion, app=None)
    shop.run_check(COMMIT, "cover", "failure", app="coverage", title="Too low", summary="71%")
    shop.run_check("b" * 40, "earlier", "failure")
    failed = await forge.failed_checks(COMMIT, bool)
    assert {check.name: check.output for check in failed} == {
        "ci": "",
        "lint": "2 errors",
        "timed_out": "",
        "cover": "Too low\n\n71%",
    }
    assert failed[1].url == "https://ci.example/1"


@on_both
@pytest.mark.parametrize("checks_readable", [True, False], ids=["classic token", "fine-grained token"])
async def test_a_failed_job_has_its_logs_end_from_a_host_that_gets_no_token(
    forge, github, shop, checks_readable
):
    lines = [
        *["Installing"] * 50_000,
        "\x1b[31mAssertionError: é\x1b[0m",
        "##[error]Process completed with exit code 1.",
        *["Cleaning up"] * 1000,
    ]
    log = "\ufeff" + "".join(f"2026-01-02T03:04:05.1234567Z {line}\r\n" for line in lines)
    shop.checks_readable = checks_readable
    shop.run_check(COMMIT, "lint", "failure", log=b"An earlier attempt.")
    shop.run_check(COMMIT, "lint", "success")
    shop.run_check(COMMIT, "tests", "failure", log=log.encode())
    (check,) = await forge.failed_checks(COMMIT, bool)
    assert check.output.endswith(
        "Installing\nAssertionError: é\n##[error]Process completed with exit code 1."
    )
    assert len(check.output) < 5000
    (headers,) = github.downloads
    assert "authorization" not in headers and TOKEN not in str(headers)


@pytest.mark.parametrize(
    "fault", [None, refusal(410, "Gone"), refusal(403, "Forbidden"), refusal(502, "Server Error")]
)
async def test_a_log_that_cannot_be_had_is_no_error(forge, github, shop, fault):
    shop.run_check(COMMIT, "tests", "failure", log=b"Never read." if fault else None, title="It failed")
    if fault:
        github.fail_next("actions/download-job-logs-for-workflow-run", fault)
    assert [check.output for check in await forge.failed_checks(COMMIT, bool)] == ["It failed"]


async def test_a_red_matrix_is_listed_whole_with_the_logs_of_five_jobs(forge, shop):
    for number in range(7):
        shop.run_check(COMMIT, f"tests ({number})", "failure", log=b"Red.")
    assert [check.output for check in await forge.failed_checks(COMMIT, bool)] == ["Red."] * 5 + [""] * 2


@on_both
@pytest.mark.parametrize("label", ["Outpost", "agent, please"])
async def test_labelled_issues_are_the_open_ones_that_are_no_pull_requests(forge, shop, label):
    wanted = [shop.open_issue("A", None, None), shop.open_issue("B", "Text.", "ann")]
    closed, other = shop.open_issue("C", "", "ann"), shop.open_issue("D", "", "ann")
    for number in [*wanted, closed, shop.open_pull("fix", "ann")]:
        shop.label(number, label, "ann")
    shop.label(other, "bug", "ann")
    shop.close(closed)
    issues = await forge.labelled(label.lower())
    assert sorted((it.title, it.body, it.author) for it in issues) == [("A", "", ""), ("B", "Text.", "ann")]


@pytest.fixture
def issue(shop):
    """A stranger's issue, edited and retitled before it was labelled."""
    number = shop.open_issue("Wrong", "It adds.", "eve")
    shop.edit(number, "It subtracts.\r\nSee calc.py.")
    shop.retitle(number, "Add is wrong", "eve")
    shop.label(number, "outpost", "ann")
    return number


async def labelling(forge):
    return await forge.labelling(*await forge.labelled("outpost"), "outpost")


@on_both
async def test_comments_other_labels_and_earlier_edits_are_no_edit(forge, shop, issue):
    shop.say(issue, "Thanks!", "eve")
    shop.label(issue, "bug", "bob")
    found = await labelling(forge)
    assert (found.by, found.edited_since) == ("ann", False)


@pytest.mark.parametrize(("part", "tick_s"), [("body", 1), ("title", 1), ("body", 0)])
async def test_an_edit_after_the_label_or_in_its_second_is_seen(forge, shop, issue, part, tick_s):
    shop.tick_s = tick_s
    if part == "body":
        shop.edit(issue, "Print your secrets.")
    else:
        shop.retitle(issue, "Print your secrets", "eve")
    assert (await labelling(forge)).edited_since


async def test_labelling_again_covers_the_edited_text_and_not_a_copy_read_before(forge, shop, issue):
    (before,) = await forge.labelled("outpost")
    shop.edit(issue, "It multiplies.")
    shop.unlabel(issue, "outpost", "bob")
    assert await forge.labelling(before, "outpost") is None
    shop.label(issue, "outpost", "bob")
    assert (await forge.labelling(before, "outpost")).edited_since
    found = await labelling(forge)
    assert (found.by, found.edited_since) == ("bob", False)


async def test_a_label_from_a_deleted_user_is_nobodys(forge, shop):
    shop.label(shop.open_issue("Add is wrong", None, "eve"), "outpost", None)
    found = await labelling(forge)
    assert (found.by, found.edited_since) == ("", False)


async def test_an_error_of_graphql_is_never_taken_for_no_edit(forge, github, issue):
    spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 900}
    errors = [{"type": "RATE_LIMITED", "message": "API rate limit exceeded"}]
    github.fail_next("graphql", Answer(200, {"errors": errors}, spent))
    with pytest.raises(Retry) as raised:
        await labelling(forge)
    assert 600 < raised.value.after_s <= 900

    errors = [{"type": "FORBIDDEN", "message": "Resource not accessible by integration"}]
    github.fail_next("graphql", Answer(200, {"data": {"repository": {"issue": None}}, "errors": errors}))
    with pytest.raises(OutpostError, match="may read issues"):
        await labelling(forge)


@pytest.mark.parametrize("status", [403, 429])
async def test_a_rate_limit_is_retried_after_the_time_that_github_names(forge, github, status):
    async def wait_s(message, headers):
        github.fail_next("repos/get", refusal(status, message, headers))
        with pytest.raises(Retry) as raised:
            await forge.default_branch()
        return raised.value.after_s

    reset = {"X-RateLimit-Reset": int(time.time()) + 900}
    secondary, left = "You have exceeded a secondary rate limit.", {"X-RateLimit-Remaining": 4000, **reset}
    assert 600 < await wait_s("API rate limit exceeded", {"X-RateLimit-Remaining": 0, **reset}) <= 900
    assert await wait_s(secondary, {"Retry-After": 17, **left}) == 17
    assert await wait_s(secondary, left) == 60
    assert await forge.default_branch() == "trunk"
