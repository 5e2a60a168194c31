"""Batches concurrent predictions into one forward pass, which runs off the event loop."""

import asyncio
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from fastapi import HTTPException

from onstream_api.http.problems import RETRY_AFTER
from onstream_api.serving.judging import Judges
from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_core.doubt.verdicts import Judge, Judgement
from onstream_core.errors import SampleError, TooLargeError
from onstream_core.images import Pixels
from onstream_core.networks.model import Floats, Model
from onstream_core.networks.onnx_model import WORKERS
from onstream_core.wire.feedback import GUESSES, Details

SMALL_MEGAPIXELS = 0.1


class Result(NamedTuple):
    pixels: Pixels
    likeliest: list[tuple[str, float]]
    features: Floats
    judgement: Judgement

    def details(self, space: str) -> Details:
        features = self.features.astype("<f2").tobytes()
        verdict, novelty, margin, distance, abnormality = self.judgement
        top = self.likeliest[:GUESSES]
        return Details(verdict, novelty, margin, distance, top, space, features, abnormality)


class Job(NamedTuple):
    judge: Judge
    image: bytes | Pixels
    top: int
    camera: str | None
    result: asyncio.Future[Result]


class Batcher:
    """No request waits for a batch to fill: each pass takes what arrived during the previous one.

    A model that gains nothing from batches is given single images, on several threads at once.

    Handing work to another thread costs as much as decoding a small file. So small files are
    decoded on the network's thread as part of their batch, and only large ones go to `decoders`.
    """

    def __init__(
        self, decoders: ThreadPoolExecutor, judges: Judges, max_waiting: int, limits: Limits
    ) -> None:
        self._judges = judges
        self._decoders, self._max_waiting, self._limits = decoders, max_waiting, limits
        self._in_progress = 0
        self.idle = threading.Event()  # set while no request is in progress
        self.idle.set()
        megapixels = min(limits.max_megapixels, SMALL_MEGAPIXELS)
        self._small_limits = replace(limits, max_megapixels=megapixels)
        self._network = ThreadPoolExecutor(WORKERS, "network")
        self._jobs: deque[Job] = deque()
        self._workers: set[asyncio.Task[None]] = set()

    async def predict(self, judge: Judge, file: bytes, top: int, camera: str | None = "") -> Result:
        if self._in_progress >= self._max_waiting:
            detail = "too many predictions are in progress: try again soon"
            raise HTTPException(429, detail, RETRY_AFTER)
        self._in_progress += 1
        self.idle.clear()
        try:
            if len(file) < images.QUICK_TO_DECODE:
                with suppress(TooLargeError):  # A small file can hold a large picture.
                    return await self._enqueue(judge, file, top, camera)
            pixels = await asyncio.get_running_loop().run_in_executor(
                self._decoders, images.decode, file, judge.model.size, self._limits
            )
            return await self._enqueue(judge, pixels, top, camera)
        finally:
            self._in_progress -= 1
            if not self._in_progress:
                self.idle.set()

    def _enqueue(
        self, judge: Judge, image: bytes | Pixels, top: int, camera: str | None
    ) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        self._jobs.append(job := Job(judge, image, top, camera, loop.create_future()))
        if len(self._workers) < judge.model.workers:
            self._workers.add(loop.create_task(self._drain_queue()))
        return job.result

    async def _drain_queue(self) -> None:
        jobs, loop = self._jobs, asyncio.get_running_loop()
        while jobs:
            batch, model = list[Job](), jobs[0].judge.model
            while jobs and jobs[0].judge.model is model and len(batch) < model.batch_size:
                batch.append(jobs.popleft())
            try:
                outcomes = await loop.run_in_executor(self._network, self._run_batch, model, batch)
            except Exception as error:
                outcomes = [error] * len(batch)
            for job, outcome in zip(batch, outcomes, strict=True):
                if job.result.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    job.result.set_exception(outcome)
                else:
                    job.result.set_result(outcome)
        self._workers -= {asyncio.current_task()}

    def _run_batch(self, model: Model, batch: list[Job]) -> list[Result | Exception]:
        """Return each job's result or error, so that a bad image fails only its own request."""
        outcomes: dict[int, Result | Exception] = {}
        decoded: dict[int, Pixels] = {}
        for n, job in enumerate(batch):
            try:
                decoded[n] = self._pixels(model, job.image)
            except SampleError as error:
                outcomes[n] = error
        if decoded:
            outputs = model.run(np.stack([*decoded.values()]))
            cameras = [batch[n].camera for n in decoded]
            judgements = self._judges.answer(batch[-1].judge, outputs, cameras)
            for n, row, features, judgement in zip(decoded, *outputs[:2], judgements, strict=True):
                likeliest = model.likeliest(row, batch[n].top)
                outcomes[n] = Result(decoded[n], likeliest, features, judgement)
        return [outcomes[n] for n in range(len(batch))]

    def _pixels(self, model: Model, image: bytes | Pixels) -> Pixels:
        if isinstance(image, bytes):
            return images.decode(image, model.size, self._small_limits)
        return image
