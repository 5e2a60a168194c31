"""In Python, labels come back as they were taught."""

import pickle
from enum import Enum

import numpy as np
import pytest
import torch

import onstream
import support
from onstream_core.snapshots import archive

RED, BLUE = support.pixels("red"), support.pixels("blue")
Colour = Enum("Colour", {"RED": "red", "BLUE": "blue"}, type=str)


def taught(labels):
    learner = onstream.Learner(method="frozen", **support.TINY)
    learner.learn_many([RED, BLUE], labels)
    return learner


@pytest.mark.parametrize(
    ("labels", "plain"),
    [
        ([1, 0], [1, 0]),
        (["1", 2], ["1", 2]),
        (np.array([7, -1], np.int8), [7, -1]),
        (torch.tensor([3, 4]), [3, 4]),
        (np.array([True, False]), [True, False]),
        ([*Colour], ["red", "blue"]),
        ([" red", "cafe\u0301"], [" red", "cafe\u0301"]),
    ],
    ids=str,
)
def test_labels_come_back_as_they_were_taught(labels, plain, tmp_path):
    first = taught(labels)
    first.save(tmp_path / "saved")
    loaded = onstream.Learner.load(tmp_path / "saved", device="cpu")
    for learner in first, loaded, pickle.loads(pickle.dumps(first)):
        for found in (
            learner.classes,
            learner.predict_many([RED, BLUE]),
            [*learner.predict_proba_one(RED)],
            [answer.label for answer in learner.answer_many([RED, BLUE])],
        ):
            assert found == plain == [*labels]
            assert [*map(type, found)] == [*map(type, plain)]


@pytest.mark.parametrize("pair", [(1, "1"), ("1", 1), ("cat", "cat "), ("\xe9", "e\u0301")])
def test_two_labels_cannot_name_one_class(pair):
    learner = taught([pair[0], "other"])
    with pytest.raises(onstream.SampleError, match="name one class"):
        learner.learn_many([BLUE, RED], ["new", pair[1]])
    assert (learner.classes, learner.samples_seen) == ([pair[0], "other"], 2)
    with pytest.raises(onstream.SampleError, match="name one class"):
        taught(pair)


def test_equal_labels_are_one_class():
    assert taught([1, True]).classes == [1]


def test_a_class_that_was_saved_only_as_text_takes_the_form_that_is_taught_next(tmp_path):
    taught([1, 2]).save(path := tmp_path / "saved")
    tree = archive.load(path, "learner")
    del tree["labels"]
    archive.save(path, "learner", tree)
    learner = onstream.Learner.load(path, device="cpu")
    learner.learn_one(RED, 1)
    assert learner.classes == [1, "2"]
