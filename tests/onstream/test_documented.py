"""The Python examples of docs/api.md."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

import support


def write(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=95)


def test_the_examples_print_what_they_say(tiny_pretrained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, colour in ("cat", "red"), ("dog", "blue"):
        write(f"{name}.jpg", support.pixels(colour, 99))
        for n in range(12):
            write(f"photos/{name}/{n}.jpg", support.pixels(colour, n))
    for n in range(20):
        write(f"good/{n}.jpg", support.pixels("green", n, 32))
    scratched = support.pixels("green", 99, 32)
    scratched[:8, 24:] = support.COLOURS["red"]
    write("scratched.jpg", scratched)

    page, names = (support.ROOT / "docs" / "api.md").read_text(encoding="utf-8"), {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)
        printed = capsys.readouterr().out.splitlines()
        assert {*re.findall(r"print\(.*\)  # (.*)", code)} <= {*printed}

    row, column = np.unravel_index(names["heat"].argmax(), names["heat"].shape)
    assert (row < 2, column >= 6) == (True, True)  # of 8 × 8 patches
    assert "abnormal=True" in repr(names["inspector"].answer_one("scratched.jpg"))
    assert names["report"].to_dict()["classes"][0]["photos"] == 12
    assert names["metric"][0].get() > 0.9
    assert printed == ["1.0"]
