"""Take the manual's pictures of the page, from `onstream up` on a folder of photos. Needs Chromium.

The photos in its `train/CLASS/` are learned, and those in its `test/CLASS/` are asked about.
The pictures are published, so the photos need a free licence, and their credit in the README.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import httpx2
from playwright.sync_api import sync_playwright

from onstream_bench.commands import started
from onstream_bench.live import wait_until

IMAGES = Path(__file__).parents[1] / "docs" / "images"
FLAGS = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
HEIGHTS = {"live": 690, "review": 630}  # by view
SETTLE = 4000  # milliseconds


def learn_and_ask(url: str, samples: int, questions: list[Path]) -> None:
    """Wait until the served model has learned every sample, and then fill the review queue."""
    with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:

        def is_served() -> bool:
            models = client.get("/models").json()
            return any(model["serving"] and model["samples_seen"] >= samples for model in models)

        wait_until(is_served)
        for photo in questions:
            client.post("/predict", content=photo.read_bytes()).raise_for_status()


def take_pictures(url: str, question: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for view, height in HEIGHTS.items():
            page = browser.new_page(viewport={"width": 1280, "height": height})
            page.goto(f"{url}/#/{view}")
            if view == "live":
                page.locator("#side input[type=file]").first.set_input_files(question)
                page.locator("#guesses li").first.wait_for()
            page.wait_for_timeout(SETTLE)
            page.screenshot(path=IMAGES / f"{view}.png")
            page.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    photos = parser.parse_args().photos.resolve()
    taught, asked = (sorted(photos.glob(f"{split}/*/*.jpg")) for split in ("train", "test"))
    if not (taught and asked):
        parser.error(f"{photos} needs train/CLASS/*.jpg and test/CLASS/*.jpg")
    with (
        tempfile.TemporaryDirectory() as folder,
        started(Path(folder), "onstream", "up", data=photos, preset="pretrained", port=0) as up,
    ):
        learn_and_ask(up.url(), len(taught), asked[:-1])
        take_pictures(up.url(), asked[-1])


if __name__ == "__main__":
    main()
