"""The contract that every method must keep, whether it is built in or a user's own."""

import warnings
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

import onstream
from onstream_core.errors import StateError
from onstream_core.images import Pixels
from onstream_core.networks.hashing import digest
from onstream_core.snapshots import archive
from onstream_core.wire.origin import Origin
from onstream_core.wire.records import Marker, Relabel, Remove, Retire, Split, id_key
from onstream_learner.learner import Learner
from onstream_learner.training.method import Method

Item = tuple[Pixels, str, int] | Marker | Relabel | Remove | Retire  # a sample's number is its id
Start = Callable[..., Learner]

# Small sizes, and intervals so short that everything periodic happens during a check.
SMALL = {
    "preset": "cpu",
    "device": "cpu",
    "batch_size": 8,
    "memory": 40,
    "mu": 50,
    "copy_every": 9,
    "importance_every": 2,
    "retrain_every": 100,
    "candidates": 12,
}
# Offline learning: the FIFO is the whole memory, so a task boundary empties it.
OFFLINE = {"memory": 8, "short_memory": 8, "compress_memory": False}
COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def check_method(method: str | type[Method], **settings: Any) -> None:
    """Raise `AssertionError`, with the likely cause, if `method` breaks the contract.

    It takes a few seconds, on tiny synthetic images. `settings` are as for `Learner`. It warns of
    an attribute that a resume loses for good, if losing it changed no weight in so short a check.
    """

    def start(**more: Any) -> Learner:
        values: dict[str, Any] = SMALL | more | settings
        return onstream.Learner(method=method, **values | {"image_size": 8})._core

    _is_seeded(start)
    _learns_a_late_class(start)
    _is_unchanged_by_predicting(start)
    _takes_corrections(start)
    try:
        lost = _resumes_as_the_head_grows(start) | _resumes_after_any_record(start)
    except StateError as error:
        raise AssertionError(str(error)) from error
    _counts_its_flops(start)
    if lost:
        message = f"a resume loses {', '.join(sorted(lost))}: if that matters, add it to `saved`"
        warnings.warn(message, stacklevel=2)


def _is_seeded(start: Start) -> None:
    first, again = (_outcome(_feed(start(), _samples(24))) for _ in range(2))
    _require(first == again, "two runs of one seed differ: draw all random numbers from self.rng")


def _learns_a_late_class(start: Start) -> None:
    items = [
        *_samples(40, "red", "green"),
        *_samples(80, "blue", "red", "blue", "green"),
        Marker.END,
    ]
    learner = _feed(start(updates_per_sample=0.5), items[:1])
    untrained = _trained_weights(learner)
    model = _feed(learner, items[1:]).model()
    # Even random features tell these colours apart, so class means alone would pass the next check.
    _require(
        _trained_weights(learner) != untrained, "no weight has changed: end step in self.descend"
    )
    (answer,) = model.predict(_image("blue", 1000)[None]).argmax(1)
    _require(
        model.classes[answer] == "blue",
        "a class that came late was not learned: does something hold on to an old head?",
    )


def _is_unchanged_by_predicting(start: Start) -> None:
    asked, unasked = start(), _feed(start(), _samples(30))
    for item in _samples(30):
        _feed(asked, [item]).model().predict(_image("red", 1000)[None])
    _require(
        _outcome(asked) == _outcome(unasked),
        "predicting changes what is learned: call .train() in step, and change nothing in model",
    )


def _takes_corrections(start: Start) -> None:
    corrections: list[Item] = [Retire("red", into="blue"), Retire("green")]
    later = _samples(12, "green", "blue")
    learner = _feed(start(), [*_samples(30), *corrections, *later, Marker.END])
    _require(
        _stayed_finite(learner),
        "a loss was not finite after a class had ended: use only the rows that `batch.known` has",
    )


def _resumes_as_the_head_grows(start: Start) -> set[str]:
    """Uses 70 classes of 3 samples each, so that the head grows three times."""
    items: list[Item] = [(_image("red", n), f"class {n // 3}", n) for n in range(210)]
    items.insert(150, Marker.BOUNDARY)
    unbroken = _feed(start(cutmix=0.5), items)
    _require(
        _stayed_finite(unbroken),
        "a loss was not finite, with many classes of few samples: look for a mean of nothing",
    )
    return _check_resumes(lambda: start(cutmix=0.5), items, {0, 2, 101, 170}, unbroken)


def _resumes_after_any_record(start: Start) -> set[str]:
    """Resumes after each record of a short stream that has every kind of record.

    The last eight samples have no resume, so that their updates rewrite any scratch attributes.
    """
    samples = _samples(24)
    items: list[Item] = [
        *samples[:9],
        Marker.BOUNDARY,
        *samples[9:13],
        Relabel("12", "green"),
        Remove("11"),
        Marker.END,
        Retire("red", into="blue"),
        Marker.BOUNDARY,
        *samples[13:],
    ]
    lost = _check_resumes(start, items, range(len(items) - 8), _feed(start(), items))
    try:
        offline = _feed(start(**OFFLINE), items)
    except Exception:  # The contract does not require a method to work with an empty memory.
        return lost
    after_markers = {n + 1 for n, item in enumerate(items) if isinstance(item, Marker)}
    return lost | _check_resumes(lambda: start(**OFFLINE), items, after_markers, offline)


def _check_resumes(
    start: Start, items: list[Item], resume_before: Container[int], unbroken: Learner
) -> set[str]:
    """Learn `items` with resumes in between, and compare. Returns the attributes that differ."""
    learner = start()
    for n, item in enumerate(items):
        if n in resume_before:
            tree = {"state": learner.state(), "held_out": learner.scoreboard.held_out.state()}
            saved = archive.decode(archive.encode("learner", tree), "learner", "the state")
            original, learner = learner, start().restore(**saved)
            if original.classes:
                _require_same(learner, original)
        _feed(learner, [item])
    _require_same(learner, unbroken)
    return set(_differing_attributes(learner, unbroken))


def _require_same(resumed: Learner, unbroken: Learner) -> None:
    if _outcome(resumed) != _outcome(unbroken):
        suspects = ", ".join(_differing_attributes(resumed, unbroken))
        raise AssertionError(
            "a resumed run differs from an unbroken one: name in `saved` all that learning changes"
            + (f" (these unsaved attributes differ: {suspects})" if suspects else "")
        )


def _differing_attributes(one: Learner, other: Learner) -> Iterator[str]:
    """Yields the names of the method's own unsaved attributes that differ between two learners."""
    if not isinstance(one.method, Method):
        return
    ours, theirs = vars(one.method), vars(other.method)
    accounted_for = {*one.method.state(), "losses"}
    for name in sorted((ours.keys() | theirs.keys()) - accounted_for):
        if _comparable(ours.get(name)) != _comparable(theirs.get(name)):
            yield name


def _comparable(value: object) -> object:
    """Reduces data to something that `==` compares by value, and other objects to their type."""
    match value:
        case nn.Module():
            return digest(value.state_dict())
        case Tensor():
            return digest({"": value.double()})
        case np.ndarray():
            return value.tobytes()
        case dict():
            return _comparable([*value.items()])
        case list() | tuple():
            return [*map(_comparable, value)]
        case None | str() | int() | float() | np.generic():
            return str(value)
        case set():
            return value
    return type(value)


def _counts_its_flops(start: Start) -> None:
    learner = _feed(start(), _samples(40))
    before = learner.method.flops
    with FlopCounterMode(display=False) as counter:
        _feed(learner, [*_samples(12), Marker.END])
    reported, counted = learner.method.flops - before, counter.get_total_flops()
    _require(
        abs(reported - counted) <= 0.03 * counted,
        f"it reports {reported:,} FLOPs where torch counts {counted:,}: make other passes "
        "through self.infer, or add them to self.flops",
    )


def _image(colour: str, seed: int) -> Pixels:
    noise = np.random.default_rng(seed).integers(-40, 41, (8, 8, 3))
    return np.array(noise + COLOURS[colour], np.uint8)


def _samples(count: int, *colours: str) -> list[Item]:
    labels = np.resize(colours or [*COLOURS], count).tolist()
    return [(_image(label, n), label, n) for n, label in enumerate(labels)]


@torch.inference_mode(False)
def _feed(learner: Learner, items: Iterable[Item]) -> Learner:
    for item in items:
        if isinstance(item, Relabel) and learner.method.row_of(id_key(item.id)) is None:
            continue  # The method did not keep that sample.
        if isinstance(item, Marker | Relabel | Remove | Retire):
            learner.apply(Origin(checked=True).mark(item.record()))
        else:
            pixels, label, number = item
            learner.take(pixels, label, id_key(str(number)), Split.TRAIN)
    return learner


def _trained_weights(learner: Learner) -> str:
    """Returns a hash of the tensors that a training step should change."""
    method = learner.method
    if isinstance(method, Method):
        return digest(dict(method.student.network.named_parameters()))
    return learner.model().weights_sha256()


def _outcome(learner: Learner) -> tuple[str, str, int]:
    served = learner.model().weights_sha256()
    return served, _trained_weights(learner), learner.method.flops


def _stayed_finite(learner: Learner) -> bool:
    return learner.model().is_finite() and not learner.method.stats().updates_dropped


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise AssertionError(message)
