"""`onstream.sklearn.ImageClassifier` under scikit-learn's tools."""

import pickle
import sys

import numpy as np
import pytest
from huggingface_hub import constants
from joblib.externals.loky import get_reusable_executor
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import onstream
import support
from onstream.sklearn import ImageClassifier

pytestmark = [pytest.mark.usefixtures("tiny_pretrained"), pytest.mark.filterwarnings("error")]

LABELS = [*support.COLOURS] * 4  # They do not come in sorted order.
IMAGES = [support.pixels(colour, n) for n, colour in enumerate(LABELS)]
NEW = [support.pixels(colour, 99) for colour in sorted(support.COLOURS)]


@pytest.fixture
def paths(tmp_path):
    for n, image in enumerate(IMAGES):
        (tmp_path / f"{n:02}.png").write_bytes(support.encode(image))
    return sorted(tmp_path.glob("*.png"))


def test_cross_validation_gives_the_same_on_every_form_of_images(paths):
    def losses(images):
        return [*cross_val_score(ImageClassifier(), images, LABELS, cv=2, scoring="neg_log_loss")]

    texts, expected = np.array([*map(str, paths)]), losses(IMAGES)
    assert min(expected) > -0.1
    for images in paths, texts, texts[:, None], np.stack(IMAGES), [*map(Image.fromarray, IMAGES)]:
        assert losses(images) == expected


@pytest.mark.slow
def test_other_processes_score_groups_alike_without_torch(paths, dinov2, monkeypatch):
    def scores(jobs):
        model, groups = ImageClassifier(backbone=dinov2, device="cpu"), np.arange(12) // 3
        scoring = {"loss": get_scorer("neg_log_loss"), "torch": lambda *_: "torch" in sys.modules}
        return cross_validate(
            model, paths, LABELS, groups=groups, cv=GroupKFold(2), scoring=scoring, n_jobs=jobs
        )

    monkeypatch.setenv("HF_ASSETS_CACHE", constants.HF_ASSETS_CACHE)
    try:
        here, there = scores(1), scores(2)
    finally:
        get_reusable_executor(reuse=True).shutdown()
    assert there["test_loss"] == pytest.approx(here["test_loss"], rel=1e-3)
    assert (here["test_torch"].all(), there["test_torch"].any()) == (True, False)


def test_a_grid_search_tunes_the_last_step_of_a_pipeline():
    mirror = FunctionTransformer(lambda images: [image[:, ::-1] for image in images])
    grid = {"imageclassifier__image_size": [16], "imageclassifier__settings": [{"seed": 3}, None]}
    search = GridSearchCV(make_pipeline(mirror, ImageClassifier()), grid, cv=2).fit(IMAGES, LABELS)
    assert (search.best_score_, [*search.predict(NEW)]) == (1, sorted(support.COLOURS))
    settings = search.best_estimator_[-1].learner_.settings
    assert (settings["image_size"], settings["seed"]) == (16, 3)


@pytest.mark.parametrize("names", [("r", "g", "b"), (10, 9, -1), (2.0, 1.0, 0.0), (True, False)])
def test_columns_follow_the_sorted_classes(names):
    count = len(names)
    model = ImageClassifier().fit(IMAGES[:count], names)
    assert model.classes_.tolist() == sorted(names)
    assert model.predict_proba(IMAGES[:count]).argmax(1).tolist() == [*range(count)][::-1]
    assert model.predict(IMAGES[:count]).dtype == np.array(names).dtype
    assert model.score(IMAGES[:count], names) == 1


def test_partial_fit_goes_on_and_fit_starts_afresh():
    model = ImageClassifier().partial_fit(IMAGES[:1], ["red"], classes=["pink", "red"])
    assert model.predict_proba(NEW[:1]).tolist() == [[0, 1]]
    model.partial_fit(IMAGES[1:], LABELS[1:])
    assert model.classes_.tolist() == ["blue", "green", "pink", "red"]
    at_once = ImageClassifier().fit(IMAGES, LABELS).predict_proba(NEW)
    assert model.predict_proba(NEW)[:, [0, 1, 3]] == pytest.approx(at_once, abs=1e-5)
    model.fit(IMAGES[:2], [1, 2])
    assert (model.classes_.tolist(), model.learner_.samples_seen) == ([1, 2], 2)


def test_a_pickle_keeps_what_was_learned_and_a_clone_only_the_parameters():
    model = ImageClassifier(settings={"seed": 1}).set_params(image_size=16).fit(IMAGES, LABELS)
    assert (pickle.loads(pickle.dumps(model)).predict_proba(NEW) == model.predict_proba(NEW)).all()
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        clone(model).predict(NEW)


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("images", "labels", "reason"),
    [
        (IMAGES[:2], [0.5, 1.5], "Unknown label type"),
        (IMAGES[:2], ["a"], "inconsistent numbers|2 images but 1 labels"),
        (IMAGES[0], ["a"] * 8, "put it in a list"),
        (np.zeros((2, 64)), ["a", "b"], r"shape \(64,\)"),
        ([], [], "no samples"),
    ],
)
def test_bad_data_leaves_it_unfitted(call, images, labels, reason):
    model = ImageClassifier()
    with pytest.raises(ValueError, match=reason):
        getattr(model, call)(images, labels)
    with pytest.raises(NotFittedError):
        model.predict(NEW)


def test_a_mistyped_setting_is_named():
    with pytest.raises(onstream.SettingError, match="did you mean 'memory'"):
        ImageClassifier(settings={"memroy": 5}).fit(IMAGES, LABELS)
