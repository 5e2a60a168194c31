"""`onstream.Learner` under River's evaluation."""

import math
from datetime import datetime, timedelta

import numpy as np
import pytest
from PIL import Image
from river import evaluate, metrics
from threadpoolctl import threadpool_info, threadpool_limits

import onstream
import support
from onstream_core.networks.onnx_model import OnnxBackbone
from onstream_learner.methods import frozen

pytestmark = pytest.mark.usefixtures("tiny_pretrained")

LABELS = [*support.COLOURS] * 4
IMAGES = [support.pixels(colour, n) for n, colour in enumerate(LABELS)]
STREAM = [*zip(IMAGES, LABELS, strict=True)]


def new_learner(**settings):
    return onstream.Learner(preset="pretrained", **settings)


@pytest.fixture
def passes(dinov2, monkeypatch):
    """Lists the images that go through the backbone."""
    images, outputs = [], OnnxBackbone.outputs

    def counted(self, names, image):
        images.append(image)
        return outputs(self, names, image)

    monkeypatch.setattr(OnnxBackbone, "outputs", counted)
    return images


def test_before_anything_is_learned():
    learner = new_learner()
    assert learner.predict_many(IMAGES[:2]) == [None, None]
    assert learner.predict_proba_one(IMAGES[0]) == {}
    with pytest.raises(onstream.SampleError, match="not an image"):
        learner.predict_one(b"hello")


@pytest.mark.parametrize("form", ["array", "PIL", "path", "dict", "dict of a path"])
def test_only_the_first_photo_of_a_later_class_is_wrong(form, tmp_path):
    def shaped(n, image):
        (path := tmp_path / f"{n}.png").write_bytes(support.encode(image))
        return {
            "array": image,
            "PIL": Image.open(path).copy(),
            "path": path,
            "dict": {"photo": image, "weight": np.float32(n)},
            "dict of a path": {"camera": "belt", "image": str(path)},
        }[form]

    stream = [(shaped(n, image), label) for n, (image, label) in enumerate(STREAM)]
    metric = metrics.Accuracy() + metrics.MacroF1()
    accuracy, f1 = evaluate.progressive_val_score(stream, new_learner(), metric).get()
    assert accuracy == 9 / 11  # The very first has no prediction.
    assert 0.8 < f1 < 0.9


@pytest.mark.parametrize("sample", [{}, {"weight": 3}, {"left": "a.png", "right": "b.png"}])
def test_a_dict_must_show_which_value_is_the_image(sample):
    with pytest.raises(onstream.SampleError, match="name it 'image'"):
        new_learner().learn_one(sample, "red")


def test_late_labels_are_scored_on_the_probabilities_of_their_time():
    start, known = datetime(2026, 1, 1), [support.pixels(c, 99) for c in support.COLOURS]
    stream = [
        ({"photo": image, "time": start + timedelta(seconds=n)}, label)
        for n, (image, label) in enumerate(STREAM)
    ]
    learner, by_hand, losses = new_learner(), new_learner(), []
    for each in learner, by_hand:
        each.learn_many(known, support.COLOURS)
    for n, (image, label) in enumerate(STREAM):
        if n >= 4:
            by_hand.learn_one(*STREAM[n - 4])
        losses.append(-math.log(by_hand.predict_proba_one(image)[label]))
    loss = evaluate.progressive_val_score(
        stream, learner, metrics.CrossEntropy(), moment="time", delay=timedelta(seconds=4)
    )
    assert (loss.get(), learner.samples_seen) == (pytest.approx(np.mean(losses)), 15)


def test_progress_is_printed_with_the_memory(capsys):
    learner = onstream.Learner(**support.TINY)
    evaluate.progressive_val_score(
        STREAM[:4], learner, metrics.Accuracy(), print_every=4, show_memory=True
    )
    assert capsys.readouterr().out.endswith("iB\n")


@pytest.mark.parametrize(("delay", "normal"), [(None, None), (5, None), (5, "red")])
def test_a_photo_passes_the_backbone_once_and_teaches_the_same(delay, normal, passes):
    learner, only_taught = new_learner(normal=normal), new_learner(normal=normal)
    passes.clear()
    evaluate.progressive_val_score(STREAM, learner, metrics.Accuracy(), delay=delay)
    assert len(passes) == len(STREAM)
    only_taught.learn_many(IMAGES, LABELS)
    np.testing.assert_equal(learner._tree(), only_taught._tree())


def test_the_caller_s_threads_change_no_bit_and_are_left_as_they_were():
    def probabilities(threads):
        with threadpool_limits(threads, "blas"):
            learner, before = new_learner(), threadpool_info()
            learner.learn_many(IMAGES, LABELS)
            found = learner.predict_proba_many(IMAGES)
            assert threadpool_info() == before
        return found

    assert probabilities(2) == probabilities(1)


def test_only_the_latest_predictions_are_kept(passes, monkeypatch):
    monkeypatch.setattr(frozen, "MAX_PREPARED", 4)
    learner = new_learner()
    learner.learn_one(*STREAM[0])
    learner.predict_many(IMAGES[:-1])
    learner.answer_one(IMAGES[-1])
    passes.clear()
    learner.learn_many(IMAGES, LABELS)
    assert len(passes) == len(STREAM) - 4
