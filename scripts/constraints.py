"""Print constraints.txt, the versions that the image installs. `make constraints` runs this."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
X86, ARM = "x86_64-manylinux_2_36", "aarch64-manylinux_2_36"  # the image's glibc
# These packages differ between torch's builds, and each build pins the versions that it needs.
CHOSEN_BY_TORCH_BUILD = re.compile(r"torch|triton|nvidia-.*|cuda-.*")
HEADER = """\
# The versions that the image installs. Written by `make constraints`.
# torch has only an upper limit, because its builds for older CUDA drivers end at older versions.
"""


def resolve(platform: str, *options: str, package: str = ".") -> dict[str, str]:
    """The version of each package needed on `platform`, with torch's usual build."""
    target = [f"--python-platform={platform}", "--python-version=3.11"]
    project = f"{package}/pyproject.toml"
    command = [sys.executable, "-m", "uv", "pip", "compile", project, *target, *options]
    output = subprocess.check_output([*command, "--quiet", "--system-certs"], cwd=ROOT, text=True)
    return dict(re.findall(r"^(\S+)==(\S+)", output, re.MULTILINE))


def constraints() -> str:
    versions = resolve(ARM) | resolve(X86)
    pins = [f"{n}=={v}\n" for n, v in versions.items() if not CHOSEN_BY_TORCH_BUILD.fullmatch(n)]
    return "".join([HEADER, f"torch<={versions['torch']}\n", *sorted(pins)])


if __name__ == "__main__":
    print(constraints(), end="")
