"""The rules of docs/upgrades.md that can be checked without a server."""

import gzip
import json
import re
from typing import get_args

import pytest
from pydantic import Field
from temporalio.exceptions import ApplicationError

from outpost_temporal import (
    Budget,
    DockerSandbox,
    KubernetesSandbox,
    Limits,
    OutpostError,
    Request,
    Status,
    events,
    wire,
)
from outpost_temporal.domain.calls import Address, Page
from outpost_temporal.domain.events import KINDS, KINDS_IN_0_1
from outpost_temporal.domain.guards import SUPPORTED
from outpost_temporal.domain.outcome import Code
from outpost_temporal.domain.parsing import parse
from outpost_temporal.domain.recorded import added
from outpost_temporal.domain.request import Options
from outpost_temporal.domain.state import State
from outpost_temporal.store.journal import Journal
from outpost_temporal.store.store import Store
from tests.releases.shapes import FILE, shapes
from tests.rig.worker import ROOT

FIRST = ROOT / "tests/releases/0.1.0"
RELEASES = pytest.mark.parametrize(
    "release", sorted(ROOT.glob("tests/releases/[0-9]*")), ids=lambda path: path.name
)
LATER = {"from_a_later_release": 1}
KEYS_OF_NEW_KINDS = {
    *(
        f"Manifest.sandbox.{name}"
        for name in KubernetesSandbox.model_fields.keys() - DockerSandbox.model_fields.keys()
    ),
    *("OutpostReadJournal result.events.phase", "_Line.event.phase"),
}
"""These are in no object that 0.1.0 had. A pod has a guard, and an event of a new kind goes only to who asks."""


def recorded_shapes(release):
    return json.loads(gzip.decompress((release / FILE).read_bytes()))


@pytest.fixture(scope="module")
def today():
    return shapes()


def new_keys(today, before):
    """Those that were added to an object which the release already had."""
    objects = {path.rpartition(".")[0] for path in before}
    return {
        path: today[path]
        for path in today.keys() - before.keys() - KEYS_OF_NEW_KINDS
        if path.rpartition(".")[0] in objects
    }


@RELEASES
def test_no_activity_record_or_key_is_renamed_or_removed(today, release):
    assert recorded_shapes(release).keys() - today.keys() == set()


@RELEASES
def test_a_missing_key_means_what_it_did(today, release):
    before = {path: shape["absent"] for path, shape in recorded_shapes(release).items() if "absent" in shape}
    assert {path: today[path].get("absent", "required") for path in before} == before


@RELEASES
def test_a_new_key_is_optional_and_left_out_unless_it_is_used(today, release):
    new = new_keys(today, recorded_shapes(release))
    assert [path for path, shape in new.items() if not shape.get("omitted")] == []


def test_a_new_key_goes_where_0_1_refuses_it_only_if_its_use_brings_a_guard(today):
    """0.1.0 refuses unknown keys in what people write. Requests, repositories and `egress` bring guards.

    A plan's `branch` is its request's.
    """
    strict = [path for path, shape in new_keys(today, recorded_shapes(FIRST)).items() if shape["strict"]]
    guarded = r"\.(options|request)\.|^Manifest\.repository\.|(plan|Plan result|guarded)\.branch\."
    guarded += r"|^Manifest\.sandbox\.(setup_)?egress$"
    assert [path for path in strict if not re.search(guarded, path)] == []


USES_OF_NEW_REQUEST_KEYS = {"branch.on_conflict": {"branch": {"on_conflict": "merge"}}}
"""For each request key that 0.1.0 did not have, options that use it."""


def test_every_new_request_key_asks_for_a_guard_that_this_release_has(today):
    new = new_keys(today, recorded_shapes(FIRST))
    assert {path.partition(".options.")[2] for path in new if ".options." in path} == set(
        USES_OF_NEW_REQUEST_KEYS
    )
    assert Options().guards == ()
    for options in USES_OF_NEW_REQUEST_KEYS.values():
        assert set() < set(Options(**options).guards) <= SUPPORTED


@pytest.mark.parametrize("path", ["status.phase", "status.result.error.code", "status.steering.delivery"])
def test_no_phase_error_code_or_delivery_is_added(today, path):
    assert today[path]["words"] == recorded_shapes(FIRST)[path]["words"] != []


def test_the_kinds_that_every_reader_gets_are_those_of_0_1():
    assert sorted(KINDS_IN_0_1) == recorded_shapes(FIRST)["OutpostReadJournal result.events.kind"]["words"]
    assert KINDS_IN_0_1 <= KINDS


def test_every_patch_id_is_listed_once_in_the_manual():
    source = "".join(path.read_text() for path in ROOT.glob("outpost_temporal/**/*.py"))
    used = re.findall(r"workflow\.(?:patched|deprecate_patch)\(\s*(\S+?)\s*\)", source)
    listed = re.findall(r"^- Patch `(.*?)`: \w", (ROOT / "docs/upgrades.md").read_text(), re.M)
    assert sorted(f'"{id}"' for id in listed) == sorted(set(used))


def carried_states():
    """The inputs with which 0.1.0's recorded dispatches continued as new."""
    from temporalio.client import WorkflowHistory

    for id, history in json.loads(gzip.decompress((FIRST / "histories.json.gz").read_bytes())):
        started = WorkflowHistory.from_json(id, history).events[0].workflow_execution_started_event_attributes
        if state := json.loads(started.input.payloads[0].data).get("carried"):
            yield state


def test_carried_state_is_written_exactly_as_0_1_wrote_it():
    states = list(carried_states())
    assert states and [State.from_record(state).to_record() for state in states] == states


def test_unknown_keys_in_carried_state_are_passed_over():
    def with_later_keys(value, key=""):
        if isinstance(value, list):
            return [with_later_keys(item) for item in value]
        is_map = key in ("by_model", "bounds", "metadata", "pending", "decided", "schema", "input")
        if not isinstance(value, dict) or is_map:
            return value
        return {name: with_later_keys(item, name) for name, item in value.items()} | LATER

    for state in carried_states():
        later = with_later_keys(state)
        for part in (later["options"], later["plan"]["engine"]["limits"], later["ledger"]["budget"]):
            assert LATER.keys() <= part.keys()
        assert State.from_record(later).to_record() == state


def test_people_are_still_told_of_an_unknown_key():
    with pytest.raises(OutpostError, match="did you mean 'usd'"):
        parse(Budget, {"usdd": 1}, "budget")


def test_a_changed_default_holds_for_new_records_and_not_for_old_ones():
    class LaterLimits(Limits):
        max_steps: int = Field(default=250)

    recorded_before, recorded_after = wire.terse(Limits()), wire.terse(LaterLimits())
    assert wire.decode(LaterLimits, recorded_before).max_steps == 100
    assert wire.decode(LaterLimits, recorded_after).max_steps == 250
    assert wire.decode(Limits, recorded_after).max_steps == 250


def test_a_request_has_the_fingerprint_that_0_1_gave_it_until_it_uses_a_new_key():
    class LaterRequest(Request):
        colour: str = added("plain")

    state = next(state for state in carried_states() if state["options"]["idempotency_key"])
    request = state["options"] | {"agent": "governed", "repository": "shop", "brief": "Fix the failing test."}
    fingerprint = state["admission"]["fingerprint"]
    assert Request(**request).fingerprint("shop") == fingerprint
    assert LaterRequest(**request).fingerprint("shop") == fingerprint
    assert LaterRequest(**request, colour="red").fingerprint("shop") != fingerprint


def test_a_client_reads_a_status_with_words_and_keys_that_it_does_not_know():
    state = State(address=Address(name="x"))
    status = state.status(state.result(None, cancelled=False)).model_dump(mode="json")
    status |= {
        "phase": "awaiting_tide",
        "steering": [{"id": "a", "text": "b", "delivery": "by_post"}],
    } | LATER
    status["budget"] |= {"usd": 2.0, "minutes": 5}
    status["result"] |= {"outcome": "failed", "error": {"code": "weather", "message": "It rained."}}

    read = wire.decode(Status, wire.plain(status))
    assert (read.phase, read.steering[0].delivery, read.budget.usd) == ("awaiting_tide", "by_post", 2)
    assert json.loads(read.model_dump_json(warnings="error"))["result"]["error"]["code"] == "weather"

    assert "weather" not in get_args(Code)
    error = wire.from_failure(ApplicationError("It rained.", status["result"], type="weather"))
    assert (error.code, error.message, error.result.outcome) == ("weather", "It rained.", "failed")
    assert wire.from_failure(ApplicationError("Not ours.", "details", type="weather")) is None


def test_a_client_passes_over_events_of_an_unknown_kind():
    page = {"events": [{"kind": "hologram"}, {"kind": "text", "text": "Hi."} | LATER], "cursor": 9}
    assert wire.decode(Page, wire.plain(page)) == Page(events=[events.Text(text="Hi.")], cursor=9)


async def test_a_journal_is_read_past_whole_pages_of_kinds_that_the_reader_did_not_ask_for(tmp_path):
    journal = Journal(Store(tmp_path), "dispatch")
    await journal.append("first", [events.Notice(message="Wanted by one reader only.")])
    unknown = {"source": "later", "index": 0, "event": {"kind": "hologram", "data": "x" * 100_000}}
    with (tmp_path / "dispatch/journal.jsonl").open("a") as file:
        file.write(f"{json.dumps(unknown)}\n" * 9)
    await journal.append("last", [events.Closed()])

    first = await journal.read(0, wait_s=0)
    assert [event.kind for event in first.events] == ["warning"]
    assert [event.kind for event in (await journal.read(first.cursor, wait_s=0)).events] == ["closed"]
    assert [event.kind for event in (await journal.read(0, wait_s=0, kinds={"closed"})).events] == ["closed"]
