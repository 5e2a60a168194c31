"""Unlabelled predictions with made-up features, for the review queue's tests."""

import time

import numpy as np

import support
from onstream_api.review.pool import Photo
from onstream_core.wire import feedback
from onstream_core.wire.records import Entry


def prediction(name, scene, margin=0.5, verdict="unsure"):
    """Predictions of the same `scene` are exact copies, and those of two scenes are unalike."""
    features = np.random.default_rng(scene).normal(size=64).astype("<f2").tobytes()
    details = feedback.Details(verdict, 0.3, margin, 0.5, [("red", 0.6)], "space", features)
    return feedback.prediction(name, support.png("red", scene), "red", 1, time.time(), details)


def photo(name, scene, **details):
    return Photo.of(feedback.Prediction.of(Entry(prediction(name, scene, **details), 0, 0), 2e9))
