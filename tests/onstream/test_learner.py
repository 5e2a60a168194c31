"""`onstream.Learner`."""

import copy
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import onstream
import support

LABELS = [*support.COLOURS] * 20
IMAGES = [support.pixels(colour, n) for n, colour in enumerate(LABELS)]
BLUE = support.pixels("blue", 999)


def new_learner(**settings):
    return onstream.Learner(**support.TINY | settings)


@pytest.fixture(scope="module")
def trained():
    learner = new_learner()
    learner.learn_many(np.stack(IMAGES), np.array(LABELS))
    return learner


def test_it_learns(trained):
    assert (trained.classes, trained.samples_seen) == ([*support.COLOURS], 60)
    assert trained.predict_many(support.pixels(c, 999) for c in support.COLOURS) == trained.classes
    assert trained.predict_one(BLUE) == "blue"
    assert sum(trained.predict_proba_one(BLUE).values()) == pytest.approx(1)
    assert trained.predict_many([]) == []


def test_before_anything_is_learned():
    assert (new_learner().predict_one(BLUE), new_learner().predict_proba_one(BLUE)) == (None, {})


def test_every_form_of_an_image_gives_the_same_answer(trained, tmp_path):
    data, path = support.encode(BLUE), tmp_path / "blue.png"
    path.write_bytes(data)
    tensor = torch.from_numpy(BLUE).permute(2, 0, 1)
    opaque = np.dstack([BLUE, np.full((8, 8), 255)])
    forms = Image.fromarray(BLUE), data, path, str(path), BLUE / 255, tensor, tensor / 255, opaque
    for form in forms:
        assert trained.predict_proba_one(form) == trained.predict_proba_one(BLUE)
    grey = BLUE[:, :, 0]
    assert trained.predict_proba_one(grey) == trained.predict_proba_one(np.dstack([grey] * 3))


@pytest.mark.parametrize(
    ("image", "label", "reason"),
    [
        (b"hello", "a", "not an image"),
        ("no/such.png", "a", "no/such.png"),
        (None, "a", "not an image"),
        ([[1, 2], [3]], "a", "not an image"),
        (np.zeros(64), "a", r"shape \(64,\)"),
        (BLUE - 128.0, "a", "floats from 0 to 1"),
        (BLUE * np.nan, "a", "floats from 0 to 1"),
        (BLUE, None, "text or a whole number"),
        (BLUE, "", "empty"),
        (BLUE, "a third", "no more than 2 classes"),
    ],
)
def test_one_bad_sample_teaches_nothing(image, label, reason):
    learner = new_learner(max_classes=2)
    with pytest.raises(onstream.SampleError, match=reason):
        learner.learn_many([BLUE, BLUE, image], ["a", "b", label])
    assert learner.samples_seen == 0


@pytest.mark.parametrize(
    ("images", "labels"), [([BLUE] * 3, "cat"), ([BLUE], []), ("a.png", ["a"]), (BLUE, ["a"] * 8)]
)
def test_images_and_labels_must_pair_up(images, labels):
    with pytest.raises(onstream.SampleError, match=r"list|1 images but 0 labels"):
        new_learner().learn_many(images, labels)


def test_whole_numbers_are_labels_too():
    learner = new_learner()
    learner.learn_many([BLUE] * 4, [7, np.int64(7), torch.tensor(7), np.array(7)])
    assert (learner.classes, learner.samples_seen) == ([7], 4)


def test_a_loaded_learner_carries_on_exactly(trained, tmp_path):
    learner = new_learner()
    for n, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        learner.learn_one(image, label)
        learner.predict_one(BLUE)
        if n == 26:
            learner.save(tmp_path / "new folder" / "learner")
            learner = onstream.Learner.load(tmp_path / "new folder" / "learner", device="cpu")
    assert learner.settings == trained.settings
    assert learner.predict_proba_one(BLUE) == trained.predict_proba_one(BLUE)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_learning_by_itself(trained, clone):
    original = new_learner()
    original.learn_many(IMAGES[:9], LABELS[:9])
    twin = clone(original)
    twin.learn_many(IMAGES[9:], LABELS[9:])
    assert twin.predict_proba_one(BLUE) == trained.predict_proba_one(BLUE)
    assert original.samples_seen == 9


def test_a_holdout_gives_an_accuracy(trained):
    learner = new_learner(holdout=0.3, updates_per_sample=1)
    learner.learn_many(IMAGES, LABELS)
    assert (learner.accuracy, trained.accuracy) == (1, None)
    assert learner.samples_seen < 60


def test_it_leaves_torch_s_random_state_alone():
    before = torch.get_rng_state()
    new_learner().learn_many(IMAGES[:8], LABELS[:8])
    assert torch.equal(torch.get_rng_state(), before)


def test_it_learns_inside_no_grad(trained):
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            learner = new_learner()
            learner.learn_many(IMAGES, LABELS)
        assert learner.predict_proba_one(BLUE) == trained.predict_proba_one(BLUE)


def test_mistakes_name_their_cause(tmp_path):
    with pytest.raises(onstream.SettingError, match="did you mean 'memory'"):
        onstream.Learner(memroy=5)
    (tmp_path / "text").write_text("hello")
    for name, reason in ("text", "not an onstream"), ("none", "does not exist"), (".", "no checkp"):
        with pytest.raises(onstream.StateError, match=reason):
            onstream.Learner.load(tmp_path / name)


def test_an_answer_has_a_verdict():
    learner, red = onstream.Learner(method="frozen", **support.TINY), support.pixels("red", 999)
    assert learner.answer_one(red) == (None, 0, "unknown", 1)
    for count, verdict in (3, "unsure"), (80, "sure"):
        for colour in support.COLOURS:
            learner.learn_many(
                [support.pixels(colour, count + n) for n in range(count)], [colour] * count
            )
        answer = learner.answer_one(red)
        assert (answer.label, answer.verdict == "sure") == ("red", verdict == "sure")
    assert learner.answer_one(red, target_precision=0.999).verdict == "unsure"
    assert learner.answer_many([red[..., 1]])[0].verdict == "unknown"
