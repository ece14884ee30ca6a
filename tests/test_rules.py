"""The pure rules, as properties."""

import subprocess

from hypothesis import given
from hypothesis import strategies as st

from outpost_temporal import Branch, Budget, Tokens, Usage
from outpost_temporal.domain.budget import Ledger
from outpost_temporal.domain.request import default_branch
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.steering import MAX_STEERS, Inbox, SteerSignal
from outpost_temporal.domain.text import line

counts = st.integers(1, 10**6)
tokens = st.builds(Tokens, input=counts, output=counts, usd=st.none() | st.integers(0, 9).map(float))
usages = st.builds(Usage.of, st.sampled_from("ab"), tokens, complete=st.booleans())


@given(st.lists(usages, min_size=1))
def test_a_sum_is_complete_and_priced_only_if_every_part_is(parts):
    total = sum(parts, Usage())
    assert total.complete == all(part.complete for part in parts)
    assert (total.usd is None) == any(part.usd is None for part in parts)
    assert (
        total.total
        == sum(part.total for part in parts)
        == sum(each.total for each in total.by_model.values())
    )


@given(st.lists(st.tuples(usages, st.integers(1, 3))))
def test_the_ledger_takes_each_key_once(reports):
    ledger = Ledger()
    for key, (usage, repeats) in enumerate(reports, 1):
        for _ in range(repeats):
            ledger.settle(key, usage)
    assert ledger.usage == sum((usage for usage, _ in reports), Usage())


@given(st.lists(st.sampled_from(["deliver", "carry", "a", "b", None])))
def test_every_steer_is_delivered_once_in_order_or_reported(actions):
    inbox, heard, sent, ids = Inbox(), [], [], set()
    for number, action in enumerate(actions):
        if action == "deliver":
            heard += [steer.text for steer in inbox.pending]
            inbox.settle([steer.number for steer in inbox.pending], "injected")
        elif action == "carry":
            inbox = Inbox.model_validate_json(inbox.model_dump_json())
        else:
            inbox.receive(SteerSignal(text=str(number), id=action))
            sent += [] if action in ids else [str(number)]
            ids |= {action} - {None}
    inbox.close()
    assert heard + [entry.text for entry in inbox.log if entry.delivery == "undelivered"] == sent


def test_a_flooded_inbox_warns_and_still_fits_a_payload():
    inbox = Inbox()
    signals = (SteerSignal(text="é" * 20_000, id=f"{number:250}") for number in range(MAX_STEERS + 1))
    warnings = [inbox.receive(signal) for signal in signals]
    assert warnings[0] is None and "at most 1,000" in warnings[-1]
    assert len(inbox.model_dump_json().encode()) < 2**20


@given(st.lists(st.sampled_from(["secret-1", "secret-12", "secret-", "x", "s"])), st.data())
def test_a_stream_is_masked_as_its_whole_text_would_be(parts, data):
    mask, text = Masker([("A", "secret-1"), ("B", "secret-12")]), "".join(parts)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    shown = held = ""
    for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
        safe, held = mask.split(held + text[start:end])
        shown += safe
    assert shown + mask(held) == mask(text)


@given(
    st.text(min_size=1)
    | st.lists(st.sampled_from([".", "lock", "/", "-", "@{", "a"]), min_size=1).map("".join)
)
def test_any_dispatch_id_gives_a_valid_branch(id):
    name = Branch(name=default_branch(id)).name
    assert subprocess.run(["git", "check-ref-format", f"refs/heads/{name}"], check=False).returncode == 0


@given(st.text())
def test_a_summary_is_one_short_line_that_a_terminal_cannot_obey(text):
    summary = line(f"\x1b[2J{text}")
    assert len(summary) <= 120 and not set(summary) & set("\x1b\n\r\x07\x9b")


def test_spend_with_no_price_does_not_hide_spend_with_one():
    ledger = Ledger(budget=Budget(usd=2))
    ledger.settle(1, Usage.of("model", Tokens(input=1, usd=1.5)))
    ledger.settle(2, Usage.of("model", Tokens(input=1)))
    assert (ledger.usage.usd, ledger.left().bounds) == (None, {"usd": 0.5})
    ledger.settle(3, Usage.of("model", Tokens(input=1, usd=0.5)))
    assert "usd is 2.0 of 2" in ledger.refusal(1)
