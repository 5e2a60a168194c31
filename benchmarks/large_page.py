"""Time the page's views in Chromium, with 1,000 classes and 100,000 samples.

    python benchmarks/large_page.py

A real `onstream up` takes in the samples, with few updates, and answers 2,000 frames to fill the
review queue. Each time runs from a click or a key until its result is on the screen.
"""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import httpx2
import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from onstream_bench import machine
from onstream_bench.commands import started
from onstream_bench.live import wait_until
from onstream_core import images
from onstream_core.bus import BusConfig, open_bus
from onstream_core.wire.frames import Frame
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Sample

CLASSES, SAMPLES, FRAMES, TURNS = 1000, 100_000, 2000, 5
LEARNER = {
    "preset": "cpu",
    "updates_per_sample": 0.002,
    "fixed_lambda": 1,
    "eval_every": SAMPLES // 4,
}
FLAGS = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
# What is on the screen once a view has its content.
CONTENT = {
    "live": "#memory tbody tr",
    "review": "#choices button",
    "samples": "#grid img",
    "classes": "#classes tbody tr",
    "models": "#estimates li",
    "teach": "#zone",
}
PAINTED = """(selector) => new Promise(function look(done) {
    requestAnimationFrame(() => (document.querySelector(selector) ? setTimeout(done) : look(done)));
})"""


def photos(count: int) -> Iterator[Sample]:
    """Each class is a pattern of its own, under noise."""
    patterns = np.random.default_rng(0).integers(0, 200, (CLASSES, 4, 4, 3), np.uint8)
    noise = np.random.default_rng(count)
    for n in range(count):
        pixels = patterns[n % CLASSES] + noise.integers(0, 56, (4, 4, 3), np.uint8)
        image = Image.fromarray(pixels).resize((32, 32))
        yield Sample(f"{count}-{n}", images.encode(image, "JPEG"), f"product {n % CLASSES}")


def fill(state: Path, client: httpx2.Client) -> None:
    def status(field: str) -> int:
        return client.get("/status").json()[field]

    with open_bus(BusConfig.of({"state": str(state)})) as bus:
        bus.publish(Topic.SAMPLES, [sample.record() for sample in photos(SAMPLES)])
        wait_until(lambda: status("samples_seen") > 0 and status("lag") == 0)
        bus.publish(Topic.FRAMES, [Frame(one.id, one.image).record() for one in photos(FRAMES)])
        wait_until(lambda: status("review_waiting") == FRAMES)


def turn(page: Page) -> Iterator[tuple[str, float]]:
    def timed(act: Callable[[], None], selector: str) -> float:
        begun = time.perf_counter()
        act()
        page.evaluate(PAINTED, selector)
        return 1000 * (time.perf_counter() - begun)

    def click(selector: str) -> Callable[[], None]:
        return lambda: page.dispatch_event(selector, "click")

    for view, content in CONTENT.items():
        yield f"Open {view}", timed(click(f"#views [href='#/{view}']"), content)
        if view == "review":
            other = f"#photo:not([data-id='{page.get_attribute('#photo', 'data-id')}'])"
            yield "  label a photo", timed(lambda: page.keyboard.press("1"), other)
        elif view == "samples":
            yield "  show more", timed(click("text=Show more"), "#grid li:nth-child(120)")
            yield (
                "  show suspects",
                timed(click("text=Suspect"), "#actions:has(.row > :nth-child(4))"),
            )
        elif view == "classes":
            yield "  sort", timed(click("th >> text=Recall"), "th:nth-child(3)[aria-sort]")
            found = "tbody tr:first-child[data-key='product 777']"
            yield "  search", timed(lambda: page.fill("[type=search]", "777"), found)


def main() -> None:
    print(machine.describe())
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        with started(folder, "onstream", "up", state=folder / "state", port=0, **LEARNER) as up:
            with httpx2.Client(base_url=up.url(), trust_env=False, timeout=60) as client:
                fill(folder / "state", client)
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=FLAGS
            )
            page = browser.new_page()
            page.goto(f"{up.url()}/#/teach")
            page.wait_for_selector(CONTENT["teach"])
            turns = [dict(turn(page)) for _ in range(TURNS)]
    for what in turns[0]:
        times = [one[what] for one in turns]
        print(f"{what:<18} median {median(times):>5.0f} ms, longest {max(times):>5.0f} ms")


if __name__ == "__main__":
    main()
