"""The command `predict`, which classifies files without a server."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click
from rich import box
from rich.table import Column, Table
from rich.text import Text

from onstream import terminal
from onstream.cli.offline import (
    JudgingConfig,
    judge_of,
    late_labels,
    latest_snapshot,
    method_option,
)
from onstream.cli.options import given_path, of_one_classifier
from onstream_core.errors import DataError, SampleError
from onstream_core.images import SUFFIXES, dimensions
from onstream_producer.settings import Crop, FrameSettings

if TYPE_CHECKING:
    from onstream_core.doubt.verdicts import Judge, Judgement, Sighting


class PredictConfig(JudgingConfig):
    frames: FrameSettings


class Answer(NamedTuple):
    file: str
    seconds: float | None  # from the start of a video
    guesses: list[tuple[str, float]]
    seen: "Sighting"
    advice: str | None
    map_file: Path | None


@click.command()
@click.argument("files", nargs=-1, required=True, type=given_path)
@click.option("--top", type=click.IntRange(1), default=3, metavar="N", help="Classes to show. [3]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option(
    "--map", "maps", type=given_path, metavar="DIR", help="Write a heat map of each here."
)
@method_option
@of_one_classifier(PredictConfig)
def predict(
    config: PredictConfig,
    files: tuple[Path, ...],
    top: int,
    as_json: bool,
    maps: Path | None,
    own_method: str | None,
) -> None:
    """Classify images, videos, or the images in folders, with the model in --state.

    A video gets an answer for each frame in which something has changed. A file that cannot be
    read is named, the rest are still answered, and the exit status is 2.
    """
    from onstream_producer.readers.files import walk

    paths = [
        path
        for given in files
        for path in (walk(given) if given.is_dir() else [given])
        if path is given or path.suffix.lower() in {*SUFFIXES, ""}
    ]
    videos = [*filter(_is_video, paths)]
    crops = dict(zip(videos, config.frames.crops(len(videos)), strict=True)) if videos else {}
    judge, _ = judge_of(latest_snapshot(config, own_method), late_labels(config), config)
    answers, failed = [], False
    for path in paths:
        try:
            for answer in _answers(path, crops.get(path), judge, top, maps, config):
                answers.append(answer)
        except (DataError, SampleError) as error:
            terminal.warn(str(error))
            failed = True
    judgements = _judged(answers, judge)
    if large := [answer for answer in answers if answer.advice]:
        terminal.warn(f"{large[0].file}: {large[0].advice}")
    if judge.normal is not None and not judge.detector:
        terminal.warn(f"no photo is called abnormal until more of {judge.normal!r} are taught")
    if as_json:
        click.echo(json.dumps([*map(partial(_as_json, judge), answers, judgements)], indent=2))
    elif answers:
        terminal.show_table(_as_table(answers, judgements))
        if maps:
            terminal.say(f"The heat maps are in {maps}")
        if not judge.model.frozen:
            terminal.say(terminal.NO_UNKNOWN, "dim")
    if not paths:
        raise SampleError(f"there are no images in {files[0]}")
    if failed:
        sys.exit(2)


def _is_video(path: Path) -> bool:
    from onstream_producer.cameras.sources import VIDEO_SUFFIXES

    return path.suffix.lower() in VIDEO_SUFFIXES


def _answers(
    path: Path,
    crop: Crop | None,
    judge: "Judge",
    top: int,
    maps: Path | None,
    config: PredictConfig,
) -> Iterator[Answer]:
    from onstream.inputs import to_pixels
    from onstream.overlays import write_overlay
    from onstream_core.doubt.normality import advice_on_size
    from onstream_producer.cameras.files import selected_frames
    from onstream_producer.cameras.sources import Source
    from onstream_producer.readers.files import printable

    def answer(seconds: float | None, image: Path | bytes) -> Answer:
        model, limits, advice, map_file = judge.model, config.limits, None, None
        outputs = model.run((pixels := to_pixels(image, model.size, limits))[None])
        file = image if isinstance(image, bytes) else image.expanduser().read_bytes()
        if judge.normal is not None:
            advice = advice_on_size(max(dimensions(file)), model.size)
        if maps:
            stem = path.stem if seconds is None else f"{path.stem}-{seconds:.1f}s"
            map_file = write_overlay(maps.expanduser(), stem, file, judge.heat(pixels), limits)
        guesses, (seen,) = model.likeliest(outputs.probabilities[0], top), judge.look(outputs)
        return Answer(printable(str(path)), seconds, guesses, seen, advice, map_file)

    if _is_video(path):
        source = Source.of_file(path)
        for seconds, image in selected_frames(source, config.frames, crop, config.limits):
            yield answer(seconds, image)
    else:
        yield answer(None, path)


def _judged(answers: list[Answer], judge: "Judge") -> list["Judgement"]:
    from onstream_core.doubt.traffic import Traffic

    judgements = (traffic := Traffic()).answer_all(judge, [answer.seen for answer in answers])
    if traffic.summary.is_shifted:
        terminal.warn("these photos are unlike those that were taught: teach some like them")
    return judgements


def _as_json(judge: "Judge", answer: Answer, judgement: "Judgement") -> dict[str, object]:
    file, seconds, guesses, *_ = answer
    inspected = {"abnormal": judgement.abnormal, "abnormality": judgement.abnormality}
    return {
        "file": file,
        **({} if seconds is None else {"seconds": round(seconds, 3)}),
        "label": guesses[0][0],
        "confidence": guesses[0][1],
        "verdict": judgement.verdict,
        "novelty": judgement.novelty,
        "top": [{"label": label, "probability": chance} for label, chance in guesses],
        **({} if judge.normal is None else inspected),
        **({"map_file": str(answer.map_file)} if answer.map_file else {}),
    }


def _as_table(answers: list[Answer], judgements: list["Judgement"]) -> Table:
    confidence = Column("Confidence", justify="right")
    table = Table("File", "Label", confidence, "Verdict", "Or", box=box.SIMPLE_HEAD)
    for (file, seconds, guesses, *_), judgement in zip(answers, judgements, strict=True):
        (label, chance), *others = guesses
        where = file if seconds is None else f"{file} at {seconds:.1f} s"
        rest = ", ".join(f"{other} {share:.0%}" for other, share in others)
        verdict = "abnormal" if judgement.abnormal else judgement.verdict
        table.add_row(*map(Text, (where, label, f"{chance:.0%}", verdict, rest)))
    return table
