"""Answers requests that come together in one pass through the network, off the event loop."""

import asyncio
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from fastapi import HTTPException
from numpy.typing import NDArray

from onstream_api.problems import RETRY
from onstream_core import images
from onstream_core.model import CHUNK, Model
from onstream_core.settings import Limits

Answer = tuple[images.Pixels, NDArray[np.float32]]  # with each class's probability


class Question(NamedTuple):
    model: Model
    pixels: images.Pixels
    answer: Future[Answer]


class Batcher:
    """Nobody waits for a batch to fill: a pass takes whatever came during the pass before."""

    def __init__(self, decoders: ThreadPoolExecutor, max_waiting: int, limits: Limits) -> None:
        self._decoders, self._limits = decoders, limits
        self._room = threading.Semaphore(max_waiting)
        self._network = ThreadPoolExecutor(1, "network")
        self._decoded: deque[Question] = deque()

    async def ask(self, model: Model, image: bytes) -> Answer:
        if not self._room.acquire(blocking=False):
            raise HTTPException(429, "too many predictions are under way: try again soon", RETRY)
        answer: Future[Answer] = Future()
        answer.set_running_or_notify_cancel()  # A caller that hangs up must not spoil a batch.
        answer.add_done_callback(lambda _: self._room.release())
        self._decoders.submit(self._decode, model, image, answer)
        return await asyncio.wrap_future(answer)

    def _decode(self, model: Model, image: bytes, answer: Future[Answer]) -> None:
        try:
            pixels = images.decode(image, model.preprocessing.size, self._limits)
        except Exception as error:
            answer.set_exception(error)
        else:
            self._decoded.append(Question(model, pixels, answer))
            self._network.submit(self._answer)

    def _answer(self) -> None:
        if not (waiting := self._decoded):
            return
        batch, model = list[Question](), waiting[0].model
        while waiting and waiting[0].model is model and len(batch) < CHUNK:
            batch.append(waiting.popleft())
        try:
            rows = model.predict(np.stack([question.pixels for question in batch]))
        except Exception as error:
            for question in batch:
                question.answer.set_exception(error)
        else:
            for question, probabilities in zip(batch, rows, strict=True):
                question.answer.set_result((question.pixels, probabilities))
