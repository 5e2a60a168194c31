"""Reads a folder for each class, with any `train`, `val` and `test` folders above or below."""

import logging
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from onstream_core.errors import DataError
from onstream_core.images.formats import SUFFIXES
from onstream_core.wire.records import Split, normal_form
from onstream_producer.readers import splits
from onstream_producer.readers.files import Photo, listed, printable
from onstream_producer.settings import ClassLevel, StreamSettings

IMAGE_SUFFIXES = {*SUFFIXES, ""}
# Photos in any other format are held out separately. Adding to this set would move photos between
# the training and test splits of folders that have already been learned.
COMMON_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".heic", ".heif", ""),
}
NOT_CLASSES = {"images", "imgs", "img", "data", "unknown", "unlabeled", "unlabelled", "test", "val"}
WRAPPERS = {"images", "imgs", "img", "data", "dataset", "photos"}

Folders = tuple[str, ...]  # the names on the way from the root to an image

log = logging.getLogger(__name__)


def read(root: Path, files: list[Path], settings: StreamSettings) -> list[Photo]:
    if settings.stream == "buckets":
        raise DataError("class folders have no time buckets: use a label file with that column")
    photos, left_out = sort_out(root, files, settings.class_level)
    if not photos:
        raise DataError(
            f"{root} holds no class folders of images, no label file and no .parquet files: "
            "put images in a folder for each class"
        )
    if not settings.class_level:
        refuse_if_not_classes(root, photos)
    warn_of_doubts(photos, left_out, settings.class_level)
    if left_out:
        message = "files that are not images in a class folder are left out (%d): %s"
        log.warning(message, len(left_out), listed(left_out))
    return with_times(photos, settings)


def sort_out(
    root: Path, files: list[Path], class_level: ClassLevel | None = None
) -> tuple[list[Photo], list[str]]:
    """Returns the labelled photos among `files`, and the names of the other files."""
    parts = {file: file.relative_to(root).parts for file in files}
    rare = {file for file in files if file.suffix.lower() not in COMMON_SUFFIXES}
    stems = {(*parts[file][:-1], file.stem) for file in files if file not in rare} if rare else ()
    folders = {
        file: names[:-1]
        for file, names in parts.items()
        if names[1:] and file.suffix.lower() in IMAGE_SUFFIXES
        if not (file in rare and (*names[:-1], file.stem) in stems)  # the RAW file of a JPEG
    }
    start = 0 if class_level == "top" else _wrapper_depth({*folders.values()})
    folders = {file: names[start:] for file, names in folders.items()}
    meanings = {
        key: (normal_form(printable(names[-1 if class_level == "deepest" else 0])), split)
        for key, (names, split) in _without_splits(root, {*folders.values()}).items()
        if names
    }
    unlabelled = _unlabelled_splits([*meanings.values()])
    photos = {
        file: Photo(file, "/".join(parts[file]), *meanings[key], is_rare_format=file in rare)
        for file, key in folders.items()
        if key in meanings and meanings[key][1] not in unlabelled
    }
    return [*photos.values()], ["/".join(parts[file]) for file in files if file not in photos]


def _wrapper_depth(found: set[Folders]) -> int:
    """Counts the folders such as `Data/Images` that hold all the others, and no photos."""
    depth = 0
    while len(tops := {names[depth] for names in found}) == 1:
        if min(tops).lower() not in WRAPPERS or not all(names[depth + 1 :] for names in found):
            break
        depth += 1
    return depth


def path_to_class(name: str, label: str) -> Folders:
    """The folders of a photo down to that of its class, or none if no folder is named so."""
    folders = [normal_form(printable(folder)) for folder in name.split("/")[:-1]]
    return (*folders[: folders.index(label) + 1],) if label in folders else ()


def _folders_of(photos: list[Photo], level: ClassLevel | None) -> tuple[Folders, set[Folders]]:
    """Returns the wrappers, and the folders of the photos below those."""
    found = {(*photo.name.split("/")[:-1],) for photo in photos}
    start = 0 if level == "top" else _wrapper_depth(found)
    return min(found, default=())[:start], {names[start:] for names in found}


def _without_splits(root: Path, found: set[Folders]) -> dict[Folders, tuple[Folders, Split | None]]:
    """Takes the split's folder out of each path. Without subfolders, `train` can be a class."""
    above = sorted({names[0] for names in found if names[1:] and splits.of_folder(names[0])})
    others = sorted({names[0] for names in found if not splits.of_folder(names[0])})
    if above and others:
        raise DataError(
            f"{root} has both {above[0]!r}, like a split, and {others[0]!r}, like a class: "
            "put every class under a split, or none"
        )
    if above:
        return {names: (names[1:], splits.of_folder(names[0])) for names in found}
    below = {
        names: next(filter(None, map(splits.of_folder, names[1:])), None)
        for names in found
        if names[1:]
    }
    kinds = {*below.values()}
    # `vehicles/train` beside `vehicles/car` is a kind of vehicle, and not a split.
    if not kinds & {*splits.HELD_OUT} or (None in kinds and Split.TRAIN not in kinds):
        return {names: (names, None) for names in found}
    return {
        names: ((names[0], *(n for n in names[1:] if not splits.of_folder(n))), below.get(names))
        for names in found
    }


def _unlabelled_splits(meanings: list[tuple[str, Split | None]]) -> set[Split]:
    """Finds splits such as `val/images/`, where no folder is a class of the training data."""
    trained = {label for label, split in meanings if split in (None, Split.TRAIN)}
    held_out = {s: {label for label, split in meanings if split is s} for s in splits.HELD_OUT}
    return {
        split
        for split, labels in held_out.items()
        if not labels & trained and (len(trained) > 1 or {*map(str.lower, labels)} <= NOT_CLASSES)
    }


def warn_of_doubts(photos: list[Photo], left_out: list[str], level: ClassLevel | None) -> None:
    """Warns of splits that were left out, and of subfolders that may be the real classes."""
    used = {photo.split for photo in photos}
    for top in sorted({name.partition("/")[0] for name in left_out if name.count("/") > 1}):
        if splits.of_folder(top) in {*splits.HELD_OUT} - used:
            log.warning("%r is left out, since none of its folders is a training class", top)
    groups = defaultdict(set)  # by the deepest folder's name: the folders above it
    for folder in _folders_of(photos, level)[1]:
        if len(names := [n for n in folder if not splits.of_folder(n)]) > 1:
            groups[names[-1]].add(names[0])
    shared = sorted(name for name in groups if len(groups[name]) > 1)
    if level is None and len(unique := sorted(groups.keys() - shared)) > 1:
        log.warning(
            "the classes are the top folders. If they are the deepest ones (%s), "
            "set class_level=deepest; if not, class_level=top ends this warning",
            listed(unique),
        )
    if level == "deepest" and shared:
        log.warning("folders of the same name in several groups are one class: %s", listed(shared))


def refuse_if_not_classes(root: Path, photos: list[Photo], level: ClassLevel | None = None) -> None:
    """Refuses top folders that look like a wrapper around the data, or like misnamed splits."""
    wrappers, folders = _folders_of(photos, level)
    root, tops = root.joinpath(*wrappers), sorted({names[0] for names in folders})
    if not photos or (photos[0].split and splits.of_folder(tops[0])):
        return
    if len(tops) == 1 and all(names[1:] for names in folders):
        raise DataError(
            f"{root} holds only the folder {tops[0]!r}: give --data {root / tops[0]}, "
            "or set class_level=top if it is a class"
        )
    mentioned = {splits.mentioned_in([top]) for top in tops}
    if None not in mentioned and len(mentioned) > 1:
        raise DataError(
            f"{root} has {tops[0]!r} and {tops[1]!r}, like splits: name them train, val or test "
            "and put class folders inside, or give --data a label file"
        )


def with_times(photos: list[Photo], settings: StreamSettings) -> list[Photo]:
    """For `--stream files`, gives each photo its file's time of modification."""
    return [*map(_timed, photos)] if settings.stream == "files" else photos


def _timed(photo: Photo) -> Photo:
    with suppress(OSError):
        return photo._replace(time=photo.path.stat().st_mtime)
    return photo._replace(time=0.0)
