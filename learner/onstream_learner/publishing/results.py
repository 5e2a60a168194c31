"""Builds the learner's reports, and writes `result.json` at the end of a stream."""

import json
import platform
import time
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import msgspec
from msgspec.structs import replace

from onstream_core import formats
from onstream_core.installed import own_version
from onstream_core.networks.hashing import digest
from onstream_core.snapshots import archive
from onstream_core.wire.messages import ClassReport, Report
from onstream_learner.config.settings import rank_count
from onstream_learner.hardware import device_name, uses_torch
from onstream_learner.persistence.folder import RESULT
from onstream_learner.runtime.loop import Loop


def report(loop: Loop, *, running: bool = True) -> Report:
    learner, history = loop.learner, loop.learner.scoreboard.history
    stats, known = learner.method.stats(), learner.known
    index = {row: n for n, row in enumerate(known.rows.values())}
    return Report(
        time=time.time(),
        running=running,
        offsets=loop.position.offsets,
        caught_up=loop.reader.caught_up,
        samples_seen=learner.samples_seen,
        samples_rejected=loop.position.rejected,
        samples_repeated=learner.samples_repeated,
        held_out=len(learner.scoreboard.held_out),
        updates=learner.updates,
        updates_dropped=stats.updates_dropped,
        checkpoint_failures=loop.checkpoint_failures,
        classes=tuple(
            ClassReport(
                name=name,
                samples_seen=known.samples[row],
                samples_in_memory=stats.in_memory[row],
                samples_in_fifo=stats.in_fifo[row],
                recall=history.recall.get(name),
            )
            for name, row in known.rows.items()
        ),
        accuracy=history.accuracy,
        scored=history.scored,
        samples_needed=learner.samples_until_accuracy(),
        a_auc=history.a_auc,
        klr=history.klr,
        kgr=history.kgr,
        calibration_error=history.calibration_error,
        lambda_=stats.lambda_,
        learning_rate=stats.learning_rate,
        losses=stats.losses,
        checkpoint_time=loop.checkpoints.saved_at,
        trend=tuple(
            replace(span, arrivals={index[r]: n for r, n in span.arrivals.items() if r in index})
            for span in learner.trend.spans
        ),
        corrections=learner.corrections,
        relearning=loop.position.relearn_from is not None,
        aliases=known.aliases,
        other_labels=tuple(
            name for name in (*known.labels, *known.aliases) if name not in known.rows
        ),
    )


def write_result(loop: Loop, stream_settings: Mapping[str, Any]) -> dict[str, Any]:
    learner, history = loop.learner, loop.learner.scoreboard.history
    method, libraries = learner.method, ["numpy", "pillow", *["torch"] * uses_torch()]
    result = {
        "format": formats.current_version("result"),
        "samples_seen": learner.samples_seen,
        "samples_rejected": loop.position.rejected,
        "updates": learner.updates,
        "updates_dropped": method.stats().updates_dropped,
        "classes": learner.classes,
        "a_auc": history.a_auc,
        "a_last": history.a_last,
        "held_out": len(learner.scoreboard.held_out),
        "test_copies": [*learner.scoreboard.held_out.copies.values()],
        "klr_avg": history.mean_klr.value,
        "kgr_avg": history.mean_kgr.value,
        **history.tasks.scores(),
        "calibration_error": history.calibration_error,
        "recall": history.recall,
        "train_flops": method.flops,
        "memory_bytes": method.memory_bytes,
        "model_bytes": method.model_bytes,
        "total_bytes": method.total_bytes,
        "cpu_seconds": round(loop.position.cpu_seconds, 3),
        "seconds": round(loop.position.seconds, 3),
        "eval_seconds": round(learner.scoreboard.seconds, 3),
        "weights_sha256": learner.model().weights_sha256() if learner.classes else digest({}),
        "stream_sha256": learner.stream_sha256,
        "log": loop.position.log,
        "method_sha256": learner.method_sha256,
        "config": {**stream_settings, **asdict(learner.settings), **asdict(learner.limits)},
        "versions": {"python": platform.python_version(), "onstream": own_version()}
        | {name: version(name) for name in libraries},
        "device": device_name(learner.settings.device),
        "threads": loop.threads,
        "ranks": rank_count(),
        "curve": msgspec.to_builtins(history.curve),
    }
    archive.write_whole(loop.folder / RESULT, json.dumps(result, indent=2).encode() + b"\n")
    return result
