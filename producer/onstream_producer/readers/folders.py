"""Decides where a folder's labels come from: its class folders, its own label files, or both."""

import logging
from pathlib import Path
from typing import NamedTuple

from onstream_core.errors import DataError
from onstream_core.wire.records import Split
from onstream_producer.readers import class_folders, sidecars, splits
from onstream_producer.readers.columns import ColumnError
from onstream_producer.readers.files import Photo, has_image_suffix, listed
from onstream_producer.readers.label_files import LabelFile, merge
from onstream_producer.readers.paths import Finder
from onstream_producer.readers.splits import HELD_OUT
from onstream_producer.readers.tables import READERS
from onstream_producer.readers.tables.table import NoLabelsError
from onstream_producer.settings import ClassLevel, StreamSettings

USUAL_WORDS = {"label", "labels", "metadata", "annotation", "annotations", "classes"}
OUTPUT_WORDS = {"predictions", "predicted", "results"}  # as in test_results.csv
IGNORED_WORDS = {"submission", "readme", "license", "licence"}
# Formats that cannot be read here, though labels are sometimes kept in them.
OTHER_FORMATS = (".xml", ".yaml", ".yml", ".mat", ".npy", ".npz", ".pkl", ".h5", ".gz", ".numbers")
GENERAL_FORMATS = (".txt", ".json", *OTHER_FORMATS)  # which often hold something else
DEEPEST_LABEL_FILE = 3  # as in data/train/metadata.csv

log = logging.getLogger(__name__)


class Layout(NamedTuple):
    """A folder's label files that count, and the photos that they give. Both may be empty."""

    label_files: list[LabelFile]
    photos: list[Photo]
    warnings: list[str]


NO_LABEL_FILES = Layout([], [], [])


def read(root: Path, files: list[Path], settings: StreamSettings) -> tuple[list[Photo], str]:
    """Returns the photos, and the layout in words."""
    label_files, photos, warnings = find_layout(root, files, settings)
    for warning in warnings:
        log.warning("%s", warning)
    if not label_files:
        return class_folders.read(root, files, settings), "class folders"
    for label_file in label_files:
        label_file.log_warnings()
    used = {photo.name for photo in photos}
    names = [file.relative_to(root).as_posix() for file in files if has_image_suffix(file.name)]
    if unused := [name for name in names if name not in used]:
        log.warning("images without a label are left out (%d): %s", len(unused), listed(unused))
    names = [label_file.file.relative_to(root).as_posix() for label_file in label_files]
    return photos, f"labels from {listed(names)}"


def find_layout(root: Path, files: list[Path], settings: StreamSettings) -> Layout:
    """Raises if a label file cannot be read, unless there are class folders to go by."""
    usual, others = ([], []) if settings.class_level else _candidates(root, files)
    if not (usual or others):
        return NO_LABEL_FILES
    finder = Finder(root, files)
    in_folders = _in_class_folders(root, files, "top")
    if len({photo.label for photo in in_folders}) > 1:
        try:
            return _beside_class_folders(root, in_folders, usual, others, finder, settings)
        except DataError as error:
            return _by_folders_since(error)
    try:
        return _from_label_files(root, usual, others, finder, settings)
    except DataError as error:
        if len({photo.label for photo in _in_class_folders(root, files, None)}) < 2:
            raise
        return _by_folders_since(error)  # They are below a wrapper, such as `images/`.


def _by_folders_since(error: DataError) -> Layout:
    return Layout([], [], [f"the classes are taken from the folders, since {error}"])


def _from_label_files(
    root: Path, usual: list[Path], others: list[Path], finder: Finder, settings: StreamSettings
) -> Layout:
    errors: dict[Path, DataError] = {}
    for group in usual, others:
        if (layout := _read_all(root, group, finder, settings, errors)).label_files:
            return layout._replace(photos=[_trained_by_default(p) for p in layout.photos])
    for file, failure in errors.items():
        # An album's metadata.json has its title and its date.
        is_album = file.name.lower() == "metadata.json" and isinstance(failure, NoLabelsError)
        if (file in usual and not is_album) or _looks_like_labels(file):
            raise failure
    return NO_LABEL_FILES


def _candidates(root: Path, files: list[Path]) -> tuple[list[Path], list[Path]]:
    """Returns the possible label files: those with a usual name, and the rest."""
    images = [file for file in files if has_image_suffix(file.name)]
    stems = {image.stem for image in images}
    usual, others = [], []
    for file in files:
        suffix = file.suffix.lower()
        if suffix not in (*READERS, *OTHER_FORMATS):
            continue
        if suffix in GENERAL_FORMATS and sidecars.is_named_after_a_photo(file, stems):
            continue
        words = {*splits.words(file.stem)}
        if len(file.relative_to(root).parts) > DEEPEST_LABEL_FILE or words & IGNORED_WORDS:
            continue
        usual_words = words & {*USUAL_WORDS, *splits.SPLIT_WORDS}
        if usual_words <= {"metadata"} and images[1:] and sidecars.describes_one_photo(file):
            continue
        if usual_words and not words & OUTPUT_WORDS:
            usual.append(file)
        else:
            others.append(file)
    return usual, others


def _in_class_folders(root: Path, files: list[Path], level: ClassLevel | None) -> list[Photo]:
    try:
        photos, _ = class_folders.sort_out(root, files, level)
        class_folders.refuse_if_not_classes(root, photos, level)
    except DataError:
        return []
    return photos


def _read_all(
    root: Path,
    files: list[Path],
    finder: Finder,
    settings: StreamSettings,
    errors: dict[Path, DataError],
) -> Layout:
    """Reads the files that list labelled images, and notes in `errors` why the others do not."""
    split_of = {
        file: splits.mentioned_in([file.stem, *reversed(file.relative_to(root).parts[:-1])])
        for file in files
    }
    found: list[LabelFile] = []
    for file in sorted(files, key=lambda file: split_of[file] in HELD_OUT):
        is_held_out = split_of[file] in HELD_OUT
        try:
            label_file = LabelFile(file, finder, settings, split_of[file])
        except DataError as error:
            errors[file] = error
            is_unlabelled = isinstance(error, ColumnError) and is_held_out and found
            if not (isinstance(error, NoLabelsError) or is_unlabelled) and _looks_like_labels(file):
                raise
        else:
            # A competition's test.csv has all the columns of train.csv except the label.
            guess = label_file.guessed_column
            if is_held_out and found and guess not in (None, found[0].guessed_column):
                errors[file] = NoLabelsError(f"{file} has no label column")
            else:
                found.append(label_file)
    left_out = [file for file in files if file in errors and split_of[file]]
    return Layout(found, merge(found), [f"a file is left out: {errors[f]}" for f in left_out])


def _looks_like_labels(file: Path) -> bool:
    """A file in a general format counts only if it mentions an image."""
    if file.suffix.lower() not in GENERAL_FORMATS:
        return True
    return bool(sidecars.images_in(sidecars.start_of(file)))


def _beside_class_folders(
    root: Path,
    in_folders: list[Photo],
    usual: list[Path],
    others: list[Path],
    finder: Finder,
    settings: StreamSettings,
) -> Layout:
    """A label file that agrees with the class folders can add splits, groups and other images.

    One that does not agree replaces them if it has a usual name, such as `metadata.csv`.
    """
    layout = _read_all(root, usual, finder, settings, {})
    if not (has_usual_name := bool(layout.label_files)):
        layout = _read_all(root, others, finder, settings, {})
    if not layout.label_files:
        return NO_LABEL_FILES
    if layout.label_files[0].is_export:  # Its folders' names may differ from its labels.
        return layout._replace(photos=[*map(_trained_by_default, layout.photos)])
    file, by_name = layout.label_files[0].file, {photo.name: photo for photo in in_folders}
    if (classes := _folder_classes(layout.photos, by_name)) is None:
        is_guess = any(label_file.guessed_column for label_file in layout.label_files)
        is_all_held_out = all(photo.split in HELD_OUT for photo in layout.photos)
        if is_guess or is_all_held_out or not has_usual_name:
            raise DataError(f"{file} may be about something else: if not, give it to --data")
        warning = f"the classes come from {file}: set class_level to take them from the folders"
        photos = [*map(_trained_by_default, layout.photos)]
        return Layout(layout.label_files, photos, [*layout.warnings, warning])
    changes = {
        photo.name: photo._replace(label=classes[photo.label])
        for photo in layout.photos
        if photo.label in classes and _adds_to(by_name.get(photo.name), photo)
    }
    groups = {photo.name: photo.group for photo in layout.photos if photo.group}
    if not (changes or groups):
        return NO_LABEL_FILES
    photos = [p._replace(group=groups.get(p.name, "")) for p in (by_name | changes).values()]
    return layout._replace(photos=class_folders.with_times(photos, settings))


def _folder_classes(listed: list[Photo], in_folders: dict[str, Photo]) -> dict[str, str] | None:
    """Maps a file's labels to class folders, if they are those folders' names or their numbers."""
    pairs = {(p.label, in_folders[p.name].label) for p in listed if p.name in in_folders}
    classes = {photo.label: photo.label for photo in in_folders.values()}
    if not pairs and not any(photo.label in classes for photo in listed):
        return None
    if all(label.casefold() == folder.casefold() for label, folder in pairs):
        return classes | dict(pairs)
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({folder for _, folder in pairs})
    return dict(pairs) if is_one_to_one and all(label.isdecimal() for label, _ in pairs) else None


def _adds_to(known: Photo | None, photo: Photo) -> bool:
    """Whether a row says more about an image than the class folders do."""
    if known is None:
        return photo.split is not None
    is_held_out = photo.split in HELD_OUT and known.split not in HELD_OUT
    return is_held_out or photo.bucket is not None


def _trained_by_default(photo: Photo) -> Photo:
    return photo._replace(split=photo.split or Split.TRAIN)
