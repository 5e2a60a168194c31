import numpy as np

from onstream_core.doubt import sketches
from onstream_learner.evaluation.grouping import Groups, join_exposures

PHOTOS, WIDTH = 120, 64
LABELS = np.arange(PHOTOS) // (PHOTOS // 2)


def groups_of(parts):
    """Only the middle block shows which part it is, and it varies far less than the others."""
    rng = np.random.default_rng(0)
    outer = rng.normal(size=(2, PHOTOS, WIDTH))
    looks = rng.normal(size=(PHOTOS, WIDTH))[parts] + 0.1 * rng.normal(size=(PHOTOS, WIDTH))
    features = np.hstack([outer[0], 1 + 0.1 * looks, outer[1]]).astype(np.float32)
    first = Groups.find(sketches.sketch(features, "space"), LABELS, np.arange(PHOTOS)).of_photo
    return first, join_exposures(features, [WIDTH] * 3, LABELS, first)


def test_exposures_that_only_the_middle_layers_show_are_joined():
    first, joined = groups_of(parts := np.arange(PHOTOS) // 6)
    assert len(np.unique(first)) > PHOTOS / 2
    assert np.array_equal(joined[:, None] == joined, parts[:, None] == parts)


def test_a_few_more_matches_leave_the_groups_as_they_are():
    first, joined = groups_of(np.arange(PHOTOS).clip(min=5))
    assert np.array_equal(joined, first)
