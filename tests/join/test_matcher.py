"""The rule that matches labels with predictions."""

import json

from hypothesis import given
from hypothesis import strategies as st

from late_labels import outcomes
from onstream_join.matcher import Event, Matcher, PublishSample, RejectLabel


def taken(matcher):
    """Each action's kind, id and label, and then its earlier label or its image's offset."""
    return [
        (type(action).__name__, action.id, action.label.class_name, action[2])
        for action in matcher.take_actions()
    ]


def test_a_match_gives_one_sample_in_either_order_and_a_changed_label_relabels():
    matcher = Matcher({}, window=100, capacity=10)
    matcher.add_prediction("a", Event(0, 0, "dog"))
    matcher.add_prediction("a", Event(1, 10, "cat"))
    for offset, label in enumerate(["cat", "cat", "dog"]):
        matcher.add_label("a", Event(offset, 14, label))
    matcher.add_prediction("a", Event(2, 15, "cat"))
    matcher.add_label("b", Event(3, 20, "cta"))
    matcher.add_label("b", Event(4, 21, "cat"))
    matcher.add_prediction("b", Event(3, 22, "dog"))
    assert taken(matcher) == [
        ("PublishSample", "a", "cat", 1),
        ("PublishRelabel", "a", "dog", "cat"),
        ("PublishSample", "b", "cat", 3),
    ]
    assert outcomes(matcher.state.counts) == {"repeated": 1, "changed": 2}


def test_a_label_for_another_image_under_a_taught_id_is_rejected():
    matcher = Matcher({}, window=100, capacity=10)
    matcher.add_prediction("a", Event(0, 0, "cat", image="first"))
    matcher.add_label("a", Event(0, 1, "cat"))
    matcher.add_prediction("a", Event(1, 3, "cat", image="second"))
    for offset, (time, label) in enumerate([(2, "lynx"), (4, "dog"), (5, "lynx")], 1):
        matcher.add_label("a", Event(offset, time, label))
    sample, relabel, *rejects = taken(matcher)
    assert (sample[2:], relabel[2:]) == (("cat", 0), ("lynx", "cat"))
    assert ["with another image" in reason for *_, reason in rejects] == [True, True]


def test_the_window_and_the_cap_reject_labels_and_free_the_table():
    matcher = Matcher({}, window=100, capacity=2)
    matcher.add_prediction("late", Event(0, 0, "cat"))
    matcher.add_label("late", Event(0, 101, "cat"))
    matcher.add_label("alone", Event(1, 150, "cat"))
    matcher.expire(200)
    assert matcher.take_actions() == []
    matcher.add_prediction("other", Event(1, 200, "cat"))
    matcher.expire(251)
    crowded, old = matcher.take_actions()
    assert (type(crowded), crowded.id, old.id) == (RejectLabel, "late", "alone")
    assert ("max_pending" in crowded.reason, "join_window_hours" in old.reason) == (True, True)
    assert {name for name, row in matcher.take_changes().items() if row} == {"", "other"}


def test_a_label_that_is_read_late_teaches_the_image_that_it_was_given_for():
    matcher = Matcher({}, window=100, capacity=10)
    for offset, time_asked in enumerate([0, 10, 20, 30]):
        matcher.add_prediction("a", Event(offset, time_asked, "cat"))
    matcher = Matcher(matcher.take_changes(), window=100, capacity=10)
    matcher.add_label("a", Event(0, 15, "cat"))
    assert taken(matcher) == [("PublishSample", "a", "cat", 1)]


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([None, "x", "y"]), st.booleans()))
)
def test_any_order_and_any_restarts_teach_each_pair_once_and_end_on_its_last_label(events):
    rows, actions, matcher = {}, [], Matcher({}, 100, 10)
    for offset, (name, label, restart) in enumerate(events):
        (matcher.add_label if label else matcher.add_prediction)(
            name, Event(offset, 0, label or "x")
        )
        actions += matcher.take_actions()
        rows |= matcher.take_changes()
        matcher = Matcher(rows, 100, 10) if restart else matcher
    predicted = {name for name, label, _ in events if not label}
    expected = {name: label for name, label, _ in events if label and name in predicted}
    assert {action.id: action.label.class_name for action in actions} == expected
    assert sorted(action.id for action in actions if type(action) is PublishSample) == sorted(
        expected
    )


def test_a_table_that_the_release_wrote_opens_whole():
    state = {
        "read": {"predictions": 3, "labels": 2},
        "counts": {
            "outcomes": {"right": 1, "wrong": 0, "repeated": 0, "changed": 0, "rejected": 0},
            "by_delay": [0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0],
            "total_delay": 2.0,
            "recent": [[True, 2]],
        },
    }
    rows = {
        "a": b'[[1,10,"cat"],null,[[0,1.5,"dog"]]]',
        "b": b'[null,[0,11,"cat"],[]]',
        "c": b'[[2,12,"cat"],[1,14,"cat"],[]]',
        "offered": b'[null,null,[],[13,"doubt"]]',
        "": json.dumps(state).encode(),
    }
    matcher = Matcher(rows, window=100, capacity=10)
    opened = json.loads(matcher.take_changes()[""])
    assert opened["read"] == state["read"]
    assert opened["counts"].items() >= state["counts"].items()
    matcher.add_label("a", Event(2, 5, "dog"))
    matcher.add_prediction("b", Event(3, 20, "dog"))
    matcher.add_label("c", Event(3, 21, "dog"))
    assert taken(matcher) == [
        ("PublishSample", "a", "dog", 0),
        ("PublishSample", "b", "cat", 3),
        ("PublishRelabel", "c", "dog", "cat"),
    ]
