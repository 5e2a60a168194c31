"""Scores a model on labelled photos, for `onstream report --test`."""

from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from onstream import terminal
from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_core.doubt import copies
from onstream_core.doubt.accuracy import Source
from onstream_core.doubt.findings import Findings, Marks
from onstream_core.doubt.normality import Scored
from onstream_core.doubt.verdicts import Judge
from onstream_core.errors import DataError, SampleError
from onstream_core.networks.model import CHUNK
from onstream_core.wire.records import id_key, normal_form
from onstream_producer.readers.sources import open_data
from onstream_producer.settings import StreamSettings


def score_on_folder(
    judge: Judge,
    photos: Mapping[str, int],
    trained_on: Container[int],
    aliases: Mapping[str, str],
    path: Path,
    limits: Limits,
) -> tuple[Findings, Scored | None, list[str]]:
    """Uses the data's test split, or else all of it. Returns the findings, any detector's scores,
    and the ids of the copies that were left out.

    `photos` counts what each class was taught, and `aliases` gives the class of each merged label.
    `trained_on` has the fingerprints of photos, and the keys of groups.
    """
    data = open_data(StreamSettings(data=str(path.expanduser().absolute())))
    items = (data.test if len(data.test) else np.append(data.train, data.val)).tolist()
    model, detector = judge.model, judge.detector
    scores: list[float] = []
    index = {name: n for n, name in enumerate(model.classes)}
    truth: list[int] = []
    answers: list[int] = []
    groups: list[int] = []
    left_out: list[str] = []
    for start in range(0, len(items), CHUNK):
        batch = []
        for item in items[start : start + CHUNK]:
            label = normal_form(data.classes[data.labels[item]])
            if label not in model.classes:  # A pinned model may be older than the merge.
                label = aliases.get(label, label)
            try:
                forms = _as_taught(image := data.image(item), model.size, limits)
            except (SampleError, DataError, OSError) as error:
                terminal.warn(f"a photo of {label!r} is left out: {error}")
                continue
            keys = *map(copies.fingerprint, forms), id_key(data.groups[item])
            if any(key in trained_on for key in keys):
                left_out.append(data.id(item, image))
            else:
                batch.append(forms[0])
                groups.append(keys[-1] if data.groups[item] else ~item)
                truth.append(index.setdefault(label, len(index)))
        if batch:
            probabilities, _, patches = model.run(np.stack(batch))
            answers += probabilities.argmax(1).tolist()
            scores += map(detector.score, patches) if detector and patches is not None else ()
    if left_out and not truth:
        named = copies.describe(left_out, len(left_out))
        raise DataError(f"{named}. That leaves none: give --test photos that were never taught")
    if not truth:
        raise DataError(f"no photo in {path} can be read")
    if never_taught := [*index][len(model.classes) :]:
        names = ", ".join(map(repr, never_taught[:5]))
        terminal.warn(f"{len(never_taught)} classes were never taught, and count as wrong: {names}")
    marks = Marks(np.array(truth), np.array(answers), np.array(groups))
    findings = Findings.of({name: photos.get(name, 0) for name in index}, marks, Source.TEST_SET)
    is_defect = marks.truth != index.get(judge.normal or "")
    scored = Scored(np.array(scores, np.float32), is_defect, marks.groups) if scores else None
    return replace(findings, copies=len(left_out)), scored, left_out


def _as_taught(image: bytes, size: int, limits: Limits) -> list[images.Pixels]:
    """The file's pixels and, if it is too large for the bus, those of the smaller one sent."""
    files = dict.fromkeys([image, images.fit_record(image, limits)])
    return [images.decode(file, size, limits) for file in files]
