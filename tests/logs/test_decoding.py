import json
import tracemalloc

from hypothesis import example, given, settings
from hypothesis import strategies as st

from logs import ndjson
from tests.logs.lines import JSON

NAMES = st.sampled_from(
    ["level", "wake", "reason", "details", "other_0", "other_1", "__class__", 'a"b', "é", ""]
)
CLASHING = st.sampled_from(["a", "_a", "__a", "_a_2", "_a_3"])
LINE = st.builds(
    lambda known, others: known | others,
    st.fixed_dictionaries(
        {"message": st.text()},
        optional={
            "kind": st.sampled_from(["output", "platform", "Request"]),
            "attributes": st.dictionaries(NAMES, JSON, max_size=2),
        },
    ),
    st.dictionaries(NAMES, JSON.filter(lambda value: value is not None), max_size=3),
)


def decoded(text):
    found = ndjson.decode(text.encode(), ndjson.DETAILS)
    objects = ("attributes", "details")
    lines = [line | {n: json.loads(line[n] or "{}") for n in objects} for line in found.lines.to_pylist()]
    return lines, found.problems


@settings(max_examples=300)
@given(lines=st.lists(LINE, min_size=1, max_size=4))
@example([{"other_1": 1, "other_0": 2}, {"other_0": 3}, {"message": "m"}])
@example([{"level": 1}] * 100 + [{"late": None}])
@example([{"level": 1}, {"deep": json.loads("[" * 70 + "1" + "]" * 70)}])
def test_lines_decode_together_as_they_do_one_by_one(lines):
    text = "".join(json.dumps(line) + "\n" for line in lines)
    # A blank line sends all the lines near it the slow way.
    assert decoded(text) == decoded(text + "\n")


def test_many_names_do_not_multiply_the_memory_of_many_tiny_lines():
    body = json.dumps({f"n{number}": 1 for number in range(400)}).encode() + b"\n" + b"{}\n" * 20_000
    tracemalloc.start()
    try:
        assert len(ndjson.decode(body, ndjson.DETAILS).lines) == 20_001
        assert tracemalloc.get_traced_memory()[1] < 30 * 2**20
    finally:
        tracemalloc.stop()


@given(held=st.sets(CLASHING, min_size=1), loose=st.lists(CLASHING, unique=True))
def test_no_value_is_lost_when_names_clash(held, loose):
    line = {"attributes": {name: f"held {name}" for name in held}} | {name: name for name in loose}
    [stored], _ = decoded(json.dumps(line) + "\n")
    assert sorted(stored["attributes"].values()) == sorted([*line["attributes"].values(), *loose])
