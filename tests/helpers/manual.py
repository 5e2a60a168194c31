"""Reads the blocks of code in the README and the guides, and decides which of them can be run."""

import re
import subprocess
import textwrap
from typing import NamedTuple

from support import ROOT

PAGES = {
    str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
FENCE = re.compile(r"^ *(```+|~~~+) *(\S*).*\n((?:.*\n)*?) *\1$", re.MULTILINE)
# These change nothing outside the folder in which they are run.
PROGRAMS = {"onstream", "torchrun", "python", "curl", "kcat", "mkdir", "export", "for", "done"}
# The only addresses that a command may have. Each is replaced by that of the test's own server.
ADDRESSES = {
    "api": r"(?<=http://)127\.0\.0\.1:8000\b",
    "kafka": r"127\.0\.0\.1:9092\b",
    "rtsp": r"127\.0\.0\.1:8554\b",
    "mqtt": r"(?<=mqtt://onstream:password@)127\.0\.0\.1(?![:\d])",
}


class Block(NamedTuple):
    language: str
    code: str
    introduction: str  # the paragraph before it, and what the page says of every command

    @property
    def needs_docker_or_a_gpu(self):
        """Whether it says so. A mention of Docker excuses only commands that use it."""
        said = " ".join([self.introduction, *re.findall(r"# .*", self.code)])
        uses_docker = re.search(r"\bdocker ", self.code) and "Docker" in said
        return bool(uses_docker or re.search(r"\bneeds? (a|an NVIDIA) GPU", said))

    @property
    def commands(self):
        """What is typed before each prompt, so a loop or a continued line is one command."""
        found, typed = [], ""
        for line in self.code.splitlines(keepends=True):
            typed += line
            syntax = subprocess.run(["bash", "-n"], input=typed, text=True, capture_output=True)
            if not (syntax.stderr or line.endswith("\\\n")):
                found, typed = [*found, typed.strip()], ""
        assert not typed, f"bash cannot read: {typed}"
        return [command for command in found if without_comment(command)]


def blocks(page):
    general = " ".join(re.findall(r"Every command on this page needs [^.]*", page))
    for match in FENCE.finditer(page):
        before = page[: match.start()].rstrip().rpartition("\n\n")[2]
        yield Block(match[2], textwrap.dedent(match[3]), f"{general} {before}")


def without_comment(command):
    return re.sub(r"(^|\s+)# .*", "", command)


def servers_in(code):
    return {server for server, address in ADDRESSES.items() if re.search(address, code)}


def other_addresses(code):
    code = re.sub("|".join(ADDRESSES.values()), "OURS", without_comment(code))
    code = re.sub(r"\w+://([^/@\s]*@)?OURS", "", code)
    return re.findall(r"\w+://\S*|localhost|\d+(?:\.\d+){3}|[a-z]:\d{2,5}\b|--(?:port|host)", code)


def hazards(command):
    """The programs and addresses through which it could reach beyond a test's own folder."""
    lines = without_comment(command).replace("\\\n", " ")
    programs = re.findall(r"(?:^|[;|]|&&|\$\()\s*(?:do\s+)?(?:\w+=\S*\s+)*(\S+)", lines, re.M)
    outside = re.findall(r"(?<=[\s=>])[/~]\S*|-m pip", lines)
    return [name for name in programs if name not in PROGRAMS] + outside + other_addresses(command)
