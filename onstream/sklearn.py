"""The learner as a scikit-learn estimator."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_consistent_length, column_or_1d, shuffle
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_is_fitted

from onstream.inputs import ImageLike, Label, to_list
from onstream.learner import Learner
from onstream_core.errors import SampleError

__all__ = ["ImageClassifier"]


class ImageClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies paths, PIL images or arrays. `settings` are any other arguments of `Learner`."""

    learner_: Learner
    classes_: NDArray[Any]

    def __init__(
        self,
        *,
        preset: str = "pretrained",
        backbone: str | None = None,
        image_size: int | None = None,
        device: str = "auto",
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.preset = preset
        self.backbone = backbone
        self.image_size = image_size
        self.device = device
        self.settings = settings

    def fit(self, X: Iterable[ImageLike], y: ArrayLike) -> Self:
        """Shuffles, since data sets often come class by class, which is hardest to train on."""
        images, y = _images(X), _column(y)
        check_consistent_length(images, y)
        classes, learner = unique_labels(y), self._new_learner()
        seed = np.random.RandomState(np.random.MT19937(learner.settings["seed"]))
        learner.learn_many(*shuffle(images, _labels(y), random_state=seed))
        self.learner_, self.classes_ = learner, classes
        return self

    def partial_fit(
        self, X: Iterable[ImageLike], y: ArrayLike, classes: ArrayLike | None = None
    ) -> Self:
        """A new class may come in any call, so `classes` is never required."""
        y, earlier = _column(y), getattr(self, "classes_", None)
        known = unique_labels(*(each for each in (y, classes, earlier) if each is not None))
        learner = self._new_learner() if earlier is None else self.learner_
        learner.learn_many(_images(X), _labels(y))
        self.learner_, self.classes_ = learner, known
        return self

    def predict(self, X: Iterable[ImageLike]) -> NDArray[Any]:
        columns = self.predict_proba(X).argmax(1)
        labels: NDArray[Any] = self.classes_[columns]
        return labels

    def predict_proba(self, X: Iterable[ImageLike]) -> NDArray[np.float64]:
        """The columns follow `classes_`."""
        check_is_fitted(self)
        answers, labels = self.learner_.predict_proba_many(_images(X)), _labels(self.classes_)
        rows = [[answer.get(label, 0.0) for label in labels] for answer in answers]
        table = np.reshape(rows, (-1, len(labels)))
        # They were float32, whose rounding is more than `log_loss` allows in a sum.
        probabilities: NDArray[np.float64] = table / table.sum(1, keepdims=True)
        return probabilities

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags

    def _new_learner(self) -> Learner:
        given = {k: v for k, v in self.get_params(deep=False).items() if v is not None}
        settings = given.pop("settings", {})
        return Learner(**given | settings)


def _images(X: Any) -> list[ImageLike]:
    """A table's one column holds paths or images. Iterating a data frame would give its names."""
    return to_list(np.asarray(X)[:, 0] if getattr(X, "shape", ())[1:] == (1,) else X)


def _column(y: ArrayLike) -> NDArray[Any]:
    labels: NDArray[Any] = column_or_1d(y, warn=True)
    if not len(labels):
        raise SampleError("there are no samples to learn")
    return labels


def _labels(y: NDArray[Any]) -> list[Label]:
    """scikit-learn takes whole numbers as classes even if their type is float."""
    return [int(label) if isinstance(label, float) else label for label in y.tolist()]
