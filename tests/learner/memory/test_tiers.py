from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onstream_learner.memory import Memory
from onstream_learner.memory.policies import POLICIES, largest_classes

FLUSH = -1


def new_memory(size, short, policy, seed=0, in_turn=False):
    return Memory(size, short, POLICIES[policy], np.random.default_rng(seed), in_turn=in_turn)


def fill(memory, rows):
    """Returns which sample, by its place in the stream, each slot was last given to."""
    return {memory.add(row): sample for sample, row in enumerate(rows)}


@st.composite
def memories(draw):
    size = draw(st.integers(1, 12))
    policy = draw(st.sampled_from([*POLICIES]))
    return size, draw(st.integers(0, size)), policy, draw(st.integers(0, 99)), draw(st.booleans())


@given(memories(), st.lists(st.integers(FLUSH, 4), max_size=80))
def test_the_tiers_hold_what_algorithm_1_says(shape, events):
    memory, (size, short, *_) = new_memory(*shape), shape
    occupant, fifo, ejected = {}, [], []
    for sample, row in enumerate(events):
        if row == FLUSH:
            memory.flush()
            ejected, fifo = ejected + fifo, []
        else:
            occupant[memory.add(row)] = sample
            fifo.append(sample)
            if len(fifo) > short:
                ejected.append(fifo.pop(0))
        slots = [*memory.short, *memory.long]
        assert len(set(slots)) == len(slots) == memory.class_sizes(5).sum()
        assert [occupant[slot] for slot in memory.short] == fifo
        assert {occupant[slot] for slot in memory.long} <= set(ejected)
        assert len(memory.long) == min(len(ejected), size - short)
        assert all(memory.rows[slot] == events[occupant[slot]] for slot in slots)


@given(memories(), st.lists(st.integers(0, 4), min_size=1), st.integers(1, 20), st.floats(0, 1))
def test_a_draw_has_its_size_and_only_held_slots(shape, rows, count, share):
    memory = new_memory(*shape)
    fill(memory, rows)
    long = sorted(memory.long)
    slots = memory.draw(count, share)
    assert sorted(memory.long) == long
    assert len(slots) == count
    assert set(slots) <= {*memory.short, *memory.long}
    assert memory.expected_shares(count, share, 5).sum() == pytest.approx(1)


@given(st.integers(1, 20), st.lists(st.integers(0, 4), max_size=120))
def test_balancing_trims_only_the_largest_classes(size, rows):
    memory = new_memory(size, 0, "balanced")
    fill(memory, rows)
    held = memory.class_sizes(5)
    for row, seen in Counter(rows).items():
        assert held[row] == seen or held[row] >= held.max() - 1


@pytest.mark.parametrize("short", [0, 3])
def test_the_reservoir_is_uniform(short):
    trials, stream, kept = 1500, 20, 5
    counts = np.zeros(stream + short)
    for seed in range(trials):
        memory = new_memory(kept + short, short, "reservoir", seed)
        occupant = fill(memory, [0] * (stream + short))
        counts[[occupant[slot] for slot in memory.long]] += 1
    share = kept / stream
    chi_squared = ((counts[:stream] - trials * share) ** 2).sum() / (trials * share * (1 - share))
    assert chi_squared < 46  # 99.9% of uniform draws, at 19 degrees of freedom
    assert not counts[stream:].any()


def test_balancing_counts_the_newcomer_among_those_it_may_evict():
    admitted = 0
    for seed in range(1000):
        memory = new_memory(3, 0, "balanced", seed)
        fill(memory, [0, 0, 0])
        admitted += memory.add(0) is not None
    assert admitted / 1000 == pytest.approx(3 / 4, abs=0.04)


@given(st.integers(1, 20), st.lists(st.integers(0, 4), max_size=120))
def test_greedy_balancing_stores_every_newcomer_at_the_cost_of_a_largest_class(size, rows):
    memory = new_memory(size, 0, "greedy")
    for row in rows:
        offered = memory.class_sizes(5) + np.eye(5, dtype=int)[row]
        assert memory.rows[memory.add(row)].tolist() == row
        evicted = offered[memory.class_sizes(5) < offered].tolist()
        assert evicted == ([offered.max()] if offered.sum() > size else [])


def test_a_batch_takes_its_share_from_the_fifo_without_repeats():
    memory = new_memory(100, 16, "balanced")
    fill(memory, [0] * 60 + [1] * 30 + [2] * 8)
    draws = np.array([memory.draw(16, 0.125) for _ in range(1500)])
    assert (np.isin(draws, memory.short).sum(1) == 2).all()
    assert all(len(set(draw)) == 16 for draw in draws)
    drawn = np.bincount(memory.rows[draws].ravel()) / draws.size
    assert memory.expected_shares(16, 0.125, 3) == pytest.approx(drawn, abs=0.01)


def test_in_turn_a_class_is_gone_through_before_any_sample_comes_again():
    memory = new_memory(100, 0, "balanced", in_turn=True)
    fill(memory, [0, 1] * 20)
    first = np.concatenate([memory.draw(8, 0) for _ in range(5)])
    assert sorted(first) == [*range(40)]
    newcomer = memory.add(1)
    again = memory.draw(8, 0)
    assert newcomer in again
    assert set(again) - {newcomer} < set(first[:8])


def test_in_turn_a_class_has_its_full_share_from_a_tenth_of_the_largest_size():
    memory = new_memory(200, 0, "balanced", in_turn=True)
    fill(memory, [0] * 160 + [2] * 16 + [3] * 8)
    expected = pytest.approx([0.4, 0, 0.4, 0.2, 0], abs=0.01)
    drawn = memory.rows[np.concatenate([memory.draw(7, 0) for _ in range(500)])]
    assert np.bincount(drawn, minlength=5) / len(drawn) == expected
    assert memory.expected_shares(7, 0, 5) == expected


def test_in_turn_any_two_of_many_classes_meet():
    memory = new_memory(200, 0, "balanced", in_turn=True)
    fill(memory, [*range(12)] * 5)
    draws = [memory.rows[memory.draw(6, 0)] for _ in range(100)]
    assert len({(a, b) for draw in draws for a in draw for b in draw}) == 12 * 12


def test_in_turn_a_relabelled_sample_is_replayed_at_once():
    memory = new_memory(200, 0, "balanced", in_turn=True)
    fill(memory, [0, 1] * 50)
    slot = memory.draw(4, 0)[:1]
    memory.relabel(slot, 1)
    assert (memory.rows[slot], slot in memory.draw(4, 0)) == (1, True)


@given(st.lists(st.integers(0, 4), max_size=30), st.integers(0, 5), st.integers(0, 99))
def test_balancing_makes_the_same_draw_as_its_definition(held, newcomer, seed):
    held, (ours, plain) = np.array(held, np.int64), map(np.random.default_rng, (seed, seed))
    expected = plain.choice(largest_classes(np.append(held, newcomer)))
    assert POLICIES["balanced"](held, newcomer, 0, ours) == expected
    assert ours.random() == plain.random()
