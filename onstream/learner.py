"""The learner, for use inside a Python program."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

import onstream_learner.learner
from onstream.inputs import ImageLike, Label, to_groups, to_label, to_list, to_pixels
from onstream.report import Report
from onstream_core.config.limits import Limits
from onstream_core.config.settings import declarations, refuse_unknown
from onstream_core.config.storage import Storage
from onstream_core.corrections.rules import check_room
from onstream_core.doubt.copies import fingerprint
from onstream_core.doubt.settings import VerdictSettings
from onstream_core.doubt.traffic import Cameras
from onstream_core.doubt.verdicts import Judge
from onstream_core.errors import NoLibraryError, SampleError, StateError
from onstream_core.images import Pixels
from onstream_core.installed import naming_missing_extras
from onstream_core.library.reading import Library
from onstream_core.library.scoring import read_counts
from onstream_core.library.settings import LibrarySettings
from onstream_core.library.traffic import read_served
from onstream_core.networks.model import Model, Outputs
from onstream_core.snapshots import archive
from onstream_core.wire.records import clean_label
from onstream_core.wire.tally import Audit, Counts
from onstream_learner import plugins
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.evaluation.assessing import assess
from onstream_learner.hardware import uses_torch
from onstream_learner.methods import METHODS, find_method
from onstream_learner.persistence.checkpoints import Checkpoints
from onstream_learner.resolving import resolve

if TYPE_CHECKING:
    from onstream_learner.training.method import Method


class _Answer(NamedTuple):
    label: Label | None  # the likeliest class, or None before anything is learned
    confidence: float
    verdict: str  # "sure", "unsure" or "unknown"
    novelty: float  # from 0 to 1; above 0.5, the verdict is "unknown"


class Answer(_Answer):
    """It unpacks into four values. Those below are None without a normal class of enough photos."""

    abnormal: bool | None = None
    abnormality: float | None = None  # from 0 to 1; above 0.5, the image is abnormal

    def __repr__(self) -> str:
        if self.abnormal is None:
            return super().__repr__()
        more = f"abnormal={self.abnormal}, abnormality={self.abnormality}"
        return f"{super().__repr__()[:-1]}, {more})"


@contextmanager
def _with_gradients() -> Iterator[None]:
    """A caller may well be inside `no_grad`, making predictions."""
    with sys.modules["torch"].inference_mode(False) if uses_torch() else nullcontext():
        yield


class Learner:
    """An image classifier that learns one sample at a time, and can answer at any moment.

    An image is a PIL image, an array or tensor, the bytes of an image file, or a file's path.
    It may come in a dict, as River's samples do.
    A label is text or a whole number, and comes back as it was taught. New labels make new classes.

    `settings` are the learning settings and limits of the command line, such as `method="sdp"` or
    `memory=2000`. `method` may also be a subclass of `onstream.Method`. Every sample is trained on,
    unless `holdout` is given.
    """

    _judge: Judge | None = None  # of what has been learned so far
    _audits: Sequence[Audit] = ()  # of the state that it was loaded from
    _targets = VerdictSettings()
    _supervised = _multiclass = True  # River asks these of a classifier.

    @naming_missing_extras()
    @_with_gradients()
    def __init__(self, *, method: "str | type[Method] | None" = None, **settings: Any) -> None:
        chosen = {"method": _name_of(method)} if method else {}
        own = find_method(chosen["method"]).Settings if chosen else LearnerSettings
        known = declarations(own) | declarations(Limits) | declarations(VerdictSettings)
        refuse_unknown(settings, known, "Learner()")
        if settings.get("normal") is not None:
            settings["normal"] = str(to_label(settings["normal"]))
        self._targets = VerdictSettings.pick(settings)
        self._core = _new_core({"holdout": 0.0} | chosen | settings)
        self._labels: dict[str, Label] = {}  # by class name, which is always text
        self._cameras = Cameras()

    def __repr__(self) -> str:
        method, classes = self._core.settings.method, len(self.classes)
        return f"<onstream.Learner {method}: {self.samples_seen} samples, {classes} classes>"

    @property
    def classes(self) -> list[Label]:
        """The labels of the classes, in the order that they first appeared."""
        return [self._labels.get(name, name) for name in self._core.classes]

    @property
    def samples_seen(self) -> int:
        return self._core.samples_seen

    @property
    def accuracy(self) -> float | None:
        """The latest accuracy on the held-out samples, or None if none is held out."""
        return self._core.scoreboard.history.accuracy

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self._core.settings) | asdict(self._core.limits)

    def learn_one(self, image: ImageLike, label: Label, group: Label | None = None) -> None:
        """Photos that show the same thing share a `group`, and are all learned or all held out."""
        self.learn_many([image], [label], [group])

    @_with_gradients()
    def learn_many(
        self,
        images: Iterable[ImageLike],
        labels: Iterable[Label],
        groups: Iterable[Label | None] | None = None,
    ) -> None:
        """The same as `learn_one` on each in turn, but if any is bad, none is learned."""
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            raise SampleError("learn_many needs a label for each image: give it a list of them")
        pixels = self._decode(images)
        names, new = self._name([*map(to_label, labels)])
        if len(pixels) != len(names):
            raise SampleError(f"there are {len(pixels)} images but {len(names)} labels")
        group_names = to_groups(groups, len(pixels), self._core.limits)
        check_room(set(names), self._core)
        self._judge = None
        self._labels |= new
        for image, name, group in zip(pixels, names, group_names, strict=True):
            self._core.take(image, name, fingerprint(image), group=group)

    def predict_one(self, image: ImageLike) -> Label | None:
        """Returns the likeliest class, or None before anything is learned."""
        return self.predict_many([image])[0]

    def predict_many(self, images: Iterable[ImageLike]) -> list[Label | None]:
        classes = self.classes
        return [classes[row.argmax()] if classes else None for row in self._predict(images)]

    def predict_proba_one(self, image: ImageLike) -> dict[Label, float]:
        """Returns each class's probability."""
        return self.predict_proba_many([image])[0]

    def predict_proba_many(self, images: Iterable[ImageLike]) -> list[dict[Label, float]]:
        classes = self.classes
        return [dict(zip(classes, row, strict=True)) for row in self._predict(images).tolist()]

    def answer_one(
        self,
        image: ImageLike,
        *,
        target_precision: float | None = None,
        max_miss: float | None = None,
    ) -> Answer:
        """Returns the likeliest class with a verdict, which says whether to trust it."""
        return self.answer_many([image], target_precision=target_precision, max_miss=max_miss)[0]

    def answer_many(
        self,
        images: Iterable[ImageLike],
        *,
        target_precision: float | None = None,
        max_miss: float | None = None,
    ) -> list[Answer]:
        """The first call after learning assesses the model, which can take a few seconds.

        A verdict depends on the images that were answered before it, as on one camera's.
        """
        targets, pixels = self._targets_with(target_precision, max_miss), self._decode(images)
        if not (pixels and self.classes):
            return [Answer(None, 0.0, "unknown", 1.0)] * len(pixels)
        judge, classes, answers = self._judge_for(targets), self.classes, []
        outputs = self._run(judge.model, pixels)
        judgements = self._cameras[""].answer_all(judge, judge.look(outputs))
        for row, judged in zip(outputs.probabilities, judgements, strict=True):
            answer = Answer(
                classes[row.argmax()], float(row.max()), judged.verdict.value, judged.novelty
            )
            answer.abnormal, answer.abnormality = judged.abnormal, judged.abnormality
            answers.append(answer)
        return answers

    def heat_map(self, image: ImageLike) -> NDArray[np.float32]:
        """Rows of numbers from 0 to 1: where the image is abnormal, or what its label rests on."""
        (pixels,) = self._decode([image])
        return self._judge_for(self._targets).heat(pixels)

    def report(
        self, *, target_precision: float | None = None, max_miss: float | None = None
    ) -> Report:
        """How good the model is, and what would make it better, as `GET /report` gives it."""
        judge = self._judge_for(self._targets_with(target_precision, max_miss))
        return Report.on(judge, None, Counts(), self._cameras)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, from which `load` resumes exactly."""
        path = Path(path).expanduser()
        if path.is_dir():
            raise StateError(f"{path} is a folder: give save the name of a file")
        archive.save(path, "learner", self._tree())

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        method: "str | type[Method] | None" = None,
    ) -> Self:
        """Open a file that `save` wrote, or the last checkpoint of `run`, `up` or `learn`.

        Loading never runs code that a file names, so a `method` of your own has to be given again.
        """
        path, learner = Path(path).expanduser(), cls.__new__(cls)
        if not path.is_dir():
            learner._restore(archive.load(path, "learner"), method, device=device)
        elif saved := Checkpoints(path).load():
            tree = {"limits": {}, "learner": saved.learner, "held_out": saved.held_out}
            learner._restore(tree, method, device=device, holdout=0.0)
            learner._follow_library(path)
        else:
            raise StateError(f"{path} holds no checkpoint: its learner writes one when it stops")
        return learner

    # The learner's parts share memory in ways that `copy` and `pickle` would not keep.
    def __getstate__(self) -> tuple[bytes, "str | type[Method]"]:
        name = self._core.settings.method
        by_name = name in METHODS or plugins.source_sha256(name)
        return archive.encode("learner", self._tree()), name if by_name else plugins.load(name)

    def __setstate__(self, state: tuple[bytes, "str | type[Method]"]) -> None:
        self._restore(archive.decode(state[0], "learner", "the pickle"), state[1])

    def _tree(self) -> dict[str, Any]:
        return {
            "limits": asdict(self._core.limits),
            **asdict(self._targets),
            "labels": json.dumps(self._labels),
            "learner": self._core.state(),
            "held_out": self._core.scoreboard.held_out.state(),
        }

    @naming_missing_extras()
    @_with_gradients()
    def _restore(
        self, tree: dict[str, Any], method: "str | type[Method] | None", **changes: Any
    ) -> None:
        settings = tree["learner"]["settings"]
        if settings["method"] not in METHODS:
            if method is None:
                raise StateError(
                    f"this was learned by {settings['method']!r}: give that to load, as method="
                )
            changes["method"] = _name_of(method)
        core = _new_core(settings | tree["limits"] | changes)
        self._core = core.restore(tree["learner"], tree["held_out"])
        self._labels = json.loads(tree.get("labels", "{}"))
        self._cameras = Cameras()
        self._targets = self._targets_with(tree.get("target_precision"), tree.get("max_miss"))

    def _follow_library(self, state: Path) -> None:
        """Keep the promise that the state's API keeps."""
        library = Library(LibrarySettings(), Storage(state=str(state)))
        with closing(library.database), suppress(NoLibraryError):
            served = read_served(library)
            self._targets = self._targets_with(served.target_precision, served.max_miss)
            self._audits = read_counts(library).audits

    def _targets_with(self, precision: float | None, max_miss: float | None) -> VerdictSettings:
        given = {"target_precision": precision, "max_miss": max_miss}
        return replace(self._targets, **{k: v for k, v in given.items() if v is not None})

    def _judge_for(self, targets: VerdictSettings) -> Judge:
        if not self.classes:
            raise StateError("nothing has been learned yet: call learn_one first")
        judge, (precision, max_miss) = self._judge, (targets.target_precision, targets.max_miss)
        if not judge or (judge.promise.precision, judge.max_miss) != (precision, max_miss):
            model = self._core.model()
            assessment = judge.assessment if judge else assess(model, self._core.material())
            judge = self._judge = Judge(model, assessment, precision, self._audits, max_miss)
        return judge

    def _name(self, labels: list[Label]) -> tuple[list[str], dict[str, Label]]:
        """Returns each label's class name, and the labels that are new, by name."""
        names = {label: name for name, label in self._labels.items()}  # True finds 1, as it equals
        new: dict[str, Label] = {}
        for label in labels:
            if label not in names:
                name = names[label] = clean_label(str(label), self._core.limits)
                if (first := self._labels.get(name, new.setdefault(name, label))) != label:
                    raise SampleError(
                        f"the labels {first!a} and {label!a} differ, but name one class: "
                        f"teach it as {first!a} every time"
                    )
        return [names[label] for label in labels], new

    def _decode(self, images: Iterable[ImageLike]) -> list[Pixels]:
        size, limits = self._core.settings.image_size, self._core.limits
        return [to_pixels(image, size, limits) for image in to_list(images)]

    def _predict(self, images: Iterable[ImageLike]) -> NDArray[np.float32]:
        if not ((pixels := self._decode(images)) and self.classes):
            return np.empty((len(pixels), len(self.classes)), np.float32)
        return self._run(self._core.model(), pixels).probabilities

    def _run(self, model: Model, pixels: list[Pixels]) -> Outputs:
        outputs = model.run(np.stack(pixels))
        self._core.method.reuse(pixels, outputs)
        return outputs

    @property
    def _raw_memory_usage(self) -> int:
        """In bytes, for River's `show_memory`."""
        return self._core.method.total_bytes


with suppress(ImportError):  # River's metrics refuse a model of any other type.
    from river.base import Classifier

    Classifier.register(Learner)


def _name_of(method: "str | type[Method]") -> str:
    return method if isinstance(method, str) else plugins.name_of(method)


def _new_core(values: dict[str, Any]) -> onstream_learner.learner.Learner:
    return onstream_learner.learner.Learner(resolve(values), Limits.pick(values))
