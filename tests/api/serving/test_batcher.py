import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import HTTPException
from PIL import Image

import support
from onstream_api.serving.batcher import Batcher
from onstream_api.serving.judging import Judges
from onstream_core import images
from onstream_core.config.limits import Limits
from onstream_core.doubt.verdicts import Judge
from onstream_core.errors import SampleError
from onstream_core.networks.torch_model import TorchModel


def predict_together(requests, max_waiting=99):
    """The results of concurrent (model, file) requests, and then of the first one again."""

    async def predict():
        batcher = Batcher(ThreadPoolExecutor(1, "decoder"), Judges(0.95), max_waiting, Limits())
        judged = [(Judge(model, None, 0.95), file) for model, file in requests]
        together = (batcher.predict(*request, 3) for request in judged)
        results = await asyncio.gather(*together, return_exceptions=True)
        return [*results, await batcher.predict(*judged[0], 3)]

    return asyncio.run(predict())


def test_requests_share_a_forward_pass_and_each_gets_its_own_result(model, monkeypatch):
    other = support.learner(support.records(9)).model()
    files = [support.png(colour, 7) for colour in support.COLOURS]
    files.append(support.encode(support.pixels("red", side=64)))
    requests = [(model, file) for file in files] + [(other, files[0])]
    expected = [
        m.likeliest(m.predict(images.decode(f, 8, Limits())[None])[0], 3) for m, f in requests
    ]
    batch_sizes, threads, run = [], set(), TorchModel.run

    def spy(self, pixels):
        batch_sizes.append(len(pixels))
        threads.add(threading.current_thread())
        return run(self, pixels)

    monkeypatch.setattr(TorchModel, "run", spy)
    first, failure, *rest, _ = predict_together([requests[0], (model, b"junk"), *requests[1:]])
    assert isinstance(failure, SampleError)
    for (_, likeliest, *_), alone in zip([first, *rest], expected, strict=True):
        assert dict(likeliest) == pytest.approx(dict(alone), abs=1e-5)
    assert batch_sizes[0] >= 3
    assert threading.current_thread() not in threads


def test_requests_beyond_max_waiting_get_429_until_there_is_room(model):
    *served, refused, later = predict_together([(model, support.png("red"))] * 3, max_waiting=2)
    assert isinstance(refused, HTTPException)
    assert (refused.status_code, refused.headers) == (429, {"Retry-After": "1"})
    assert [likeliest[0][0] for _, likeliest, *_ in [*served, later]] == ["red"] * 3


def test_a_large_picture_in_a_small_file_is_not_decoded_on_the_network_s_thread(model, monkeypatch):
    file = support.encode(Image.new("1", (900, 900)))
    assert len(file) < images.QUICK_TO_DECODE
    decoded_on, decode = set(), images.decode

    def spy(*args):
        pixels = decode(*args)
        decoded_on.add(threading.current_thread().name)
        return pixels

    monkeypatch.setattr(images, "decode", spy)
    predict_together([(model, file)])
    assert decoded_on == {"decoder_0"}
