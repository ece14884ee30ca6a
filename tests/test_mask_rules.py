"""The rules of masking, with no server: what is recognised, what is restored, and for whom."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outpost_temporal.domain.errors import Retry
from outpost_temporal.domain.masks import Masking
from outpost_temporal.domain.messages import Message, Reasoning, ToolCall
from outpost_temporal.domain.secrets import Masker
from outpost_temporal.domain.usage import Usage
from outpost_temporal.domain.write_back import keep_values, numbered_lines
from outpost_temporal.store.transcript import Segment

ODD, LINES = 'pä"ss/wo\\rd-123', "first line of it\nsecond line of it\nend"
SECRETS = [("MODE", "production"), ("STAGE", "production"), ("ODD", ODD), ("LINES", LINES)]
M = "[secret STAGE]"
PIECES = ["production", "[secret MODE]", M, "[secret ", "]", "x", "é", "\n", "*", ODD, LINES]
PIECES += [json.dumps(ODD), json.dumps(json.dumps(ODD, ensure_ascii=False)), LINES.replace("\n", "\r\n")]


def masking(secrets=SECRETS):
    return Masking(Masker(secrets))


@given(st.lists(st.lists(st.sampled_from(PIECES)).map("".join), min_size=1, max_size=3))
def test_any_text_is_stored_without_secrets_and_another_worker_restores_it_exactly(texts):
    masked, masks = masking().hide(texts)
    assert masked == [Masker(SECRETS)(text) for text in texts]
    assert not any(part in str((masked, masks)) for part in ("production", "rd-123", "line of it"))
    assert masking(SECRETS[::-1]).restore(masked, masks) == texts

    data = b"\xff" + texts[0].encode()
    starred, masks = masking().hide_file(data)
    assert len(starred) == len(data) and b"production" not in starred
    assert masking().restore_file(starred, masks) == data


def test_a_value_that_has_changed_is_never_put_in_the_place_of_the_old_one():
    masked, masks = masking().hide(["use production"])
    later = masking([("STAGE", "a-real-key-now")])
    assert later.restore_known(masked, masks) == [f"use {M}"]
    with pytest.raises(Retry, match="no longer has that value"):
        later.restore(masked, masks)


def test_only_a_mere_setting_may_be_published():
    mask = Masker([("LOCAL", "short-key")])
    named = {"NODE_ENV": "production", "DB_PASSWORD": "hunter-two", "DB": "postgres://a:b@c", "ID": "a1" * 16}
    mask.learn(named.items(), credentials=False)
    hidden = Masking(mask).hide([" ".join([*named.values(), "short-key", "[secret NODE_ENV]"])])
    assert Masking(mask).restore_settings(*hidden) == [
        "production [secret DB_PASSWORD] [secret DB] [secret ID] [secret LOCAL] [secret NODE_ENV]"
    ]


def test_a_value_that_the_config_spells_out_is_not_masked_unless_it_is_a_credential():
    mask = Masker([("KEY", "key-0123456789")])
    mask.learn([("NODE_ENV", "production")], credentials=False)
    mask.exempt(["production", "key-0123456789"])
    assert mask("production key-0123456789") == "production [secret KEY]"


def test_signed_reasoning_is_stored_without_its_secret_and_sent_back_whole_or_not_at_all():
    thought = Reasoning(text="production", origin="o", raw={"thinking": f"production {M}", "signature": "s"})
    call = ToolCall(id="1", name="to_production", arguments=json.dumps({"text": ODD}))
    segment = Segment(
        parent=None, usage=Usage(), elapsed_s=0, reply=Message(role="assistant", blocks=(thought, call))
    )
    stored = segment.masked(masking()).model_dump_json()
    assert "production" not in stored and "rd-123" not in stored

    read = Segment.model_validate_json(stored)
    assert read.as_written(masking()) == segment and read.call_as_written(0, masking()) == call
    assert read.reply.blocks[0].raw is read.as_written(masking([])).reply.blocks[0].raw is None


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("a = production\n", f"b = 1\na = {M}\n", "b = 1\na = production\n"),
        ("a = production\n", "renamed = [secret MODE]\n", "renamed = production\n"),
        ("a = production\n", f"# shown as {M}\na = {M} # x\n", f"# shown as {M}\na = production # x\n"),
        ("a = production\n", f"a = production\n# {M}\n", f"a = production\n# {M}\n"),
        (f"# {M}\na = production\n", f"a = {M}\n# {M}\n", f"a = production\n# {M}\n"),
        (f"# {M}\na = production\n", f"a = {M}!\n", "a = production!\n"),
        ("a = production\n", "a = [secret ODD]\n", "a = [secret ODD]\n"),
        (f"k = {json.dumps(ODD)}", 'key = "[secret ODD]"', f"key = {json.dumps(ODD)}"),
        (f"<{LINES}>", "k\n<[secret LINES]>", f"k\n<{LINES}>"),
        (
            "  first line of it\n  second line of it\n",
            "\t[secret LINES]\n\t[secret LINES]\n",
            "\tfirst line of it\n\tsecond line of it\n",
        ),
    ],
)
def test_a_mask_keeps_the_value_that_it_replaces_and_gets_no_other(old, new, kept):
    assert keep_values(old, new, Masker(SECRETS)) == kept


def test_lines_keep_their_numbers_around_a_value_of_several():
    lines = numbered_lines(f"a\n<{LINES}>\nb", Masker(SECRETS))
    assert lines == [(1, "a"), (2, "<[secret LINES]>"), (5, "b")]
