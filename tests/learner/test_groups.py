"""The learner keeps the photos of a group on one side."""

import itertools

import pytest

import onstream
import support
from onstream_core.config.limits import Limits
from onstream_core.errors import SampleError
from onstream_core.wire.records import Record, Relabel, Remove, Sample, Split, id_key, parse
from support import png

FROZEN = {"method": "frozen", "holdout": 0.5}


def member(n, group, split=None, label="red"):
    return Sample(str(n), png("red", n), label, split, group=group).record()


def restarted(learner, without=None, **values):
    state = {name: part for name, part in learner.state().items() if name != without}
    return support.learner(**FROZEN | values).restore(state, learner.scoreboard.held_out.state())


def held_out(learner):
    return {n for n in range(100) if id_key(str(n)) in learner.scoreboard.held_out}


def test_later_members_follow_the_first_across_a_restart():
    firsts = support.learner([member(n, f"g{n}") for n in range(20)], **FROZEN)
    drawn, learner = held_out(firsts), restarted(firsts)
    for n in range(20, 60):  # Some are the first of their class.
        learner.apply(member(n, f"g{n % 20}", label="red" if n < 40 else "pink"))
    assert 5 <= min(drawn) < max(drawn)
    assert held_out(learner) == {n for n in range(60) if n % 20 in drawn}
    assert learner.samples_seen == 60 - 3 * len(drawn)
    assert learner.material().groups == {id_key(str(n)): id_key(f"g{n % 20}") for n in range(60)}


@pytest.mark.parametrize(("split", "trained"), [(Split.TRAIN, 21), (Split.TEST, 0), (Split.VAL, 0)])
def test_members_follow_one_that_came_with_a_split(split, trained):
    learner = support.learner([member(n, "g", None if n else split) for n in range(21)], **FROZEN)
    assert learner.samples_seen == trained


def test_the_test_photos_of_a_trained_group_are_named_in_any_order_and_stay_unscored():
    given = member(0, "a", Split.TRAIN), member(1, "a", Split.TEST), member(2, "b", Split.TEST)
    for first, *others in itertools.permutations(given):
        learner = restarted(support.learner([first], **FROZEN))
        for record in *others, Relabel("1", "pink", png("red", 1), "red", Split.TEST).record():
            learner.apply(record)
        assert (held_out(learner), learner.material().test.copies) == ({2}, ["1"])


def test_a_drawn_member_of_a_trained_group_is_not_scored_when_it_is_taught_again():
    again = Sample("1", png("red", 1), "red", Split.TEST, True, "a").record()
    learner = support.learner([member(0, "a", Split.TRAIN), again], **FROZEN)
    assert (held_out(learner), learner.samples_seen) == (set(), 1)


def test_a_relabel_that_brings_a_member_back_keeps_to_one_side():
    def relabel(n, split):
        return Relabel(str(n), "pink", png("red", n), "", split, group="a").record()

    learner = support.learner([member(0, "a", Split.TEST), relabel(1, None)], **FROZEN)
    assert held_out(learner) == {0, 1}
    learner.apply(relabel(2, Split.TRAIN))
    assert (held_out(learner), learner.classes) == (set(), ("pink",))


def test_a_held_out_group_is_free_once_all_of_it_is_taken_back():
    undo = [Remove(str(n), undo=True).record() for n in range(2)]
    stream = member(0, "a", Split.TEST), member(1, "a"), undo[0], member(0, "a")
    assert held_out(support.learner(stream, **FROZEN)) == {0, 1}
    learner = support.learner([*stream, *undo, member(0, "a")], **FROZEN)
    assert (held_out(learner), [*learner.material().groups]) == (set(), [id_key("0")])


def test_the_map_is_bounded_and_an_older_checkpoint_has_none():
    learner = support.learner([member(n, "a") for n in range(12)], id_window=10, **FROZEN)
    assert [*learner.material().groups] == [id_key(str(n)) for n in range(2, 12)]
    assert len(restarted(learner, id_window=4).material().groups) == 4
    assert restarted(learner, without="groups").material().groups == {}


def test_a_group_is_cleaned_like_an_id():
    def group_of(header):
        return parse(Record(b"x", b"id", {"label": b"a", "group": header}), Limits()).group

    assert [*map(group_of, (b"", b" ", " e\u0301 ".encode()))] == ["", "", "é"]
    for bad in b"\xff", b"a\0b", b"x" * 999:
        with pytest.raises(SampleError, match="the group"):
            group_of(bad)


def test_a_python_program_gives_groups(tmp_path):
    learner = onstream.Learner(**support.TINY | FROZEN)
    learner.learn_many([png("red", n) for n in range(20)], ["red"] * 20, range(20))
    trained = learner.samples_seen
    learner.save(tmp_path / "saved")
    learner = onstream.Learner.load(tmp_path / "saved")
    for n in range(20):
        learner.learn_one(png("red", 100 + n), "red", group=str(n))
    for bad in "ab", ["a"], ["a", 1.5], ["a", "b\nc"]:
        with pytest.raises(SampleError, match="group"):
            learner.learn_many([png("blue", 0), png("blue", 1)], ["blue"] * 2, bad)
    assert learner.samples_seen == 2 * trained < 40
