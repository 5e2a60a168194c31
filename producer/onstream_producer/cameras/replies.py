"""Quotes the text that a camera sends in place of a picture. It may repeat the URL's password."""

import html
import re
from urllib.parse import unquote

from onstream_producer.cameras import logins
from onstream_producer.cameras.sources import Source

MAX_LENGTH = 200
SHORT = 4  # A secret of fewer characters is hidden only where it is a word of its own.
MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1>|$)|<[^>]*>?", re.DOTALL | re.IGNORECASE)


def quote(text: str, source: Source) -> str:
    """One short line, without markup, and with nothing of the URL that could be a secret."""
    text = _unescaped(text)
    for secret in sorted(_secrets(source), key=len, reverse=True):
        edge = r"(?<!\w){}(?!\w)" if len(secret) < SHORT else "{}"
        pattern = re.escape(secret).replace(r"\+", r"\ ").replace(r"\ ", "[ +]")
        text = re.sub(edge.format(pattern), "…", text, flags=re.IGNORECASE)
    words = MARKUP.sub(" ", text).split() or text.split()  # XML may say all in its attributes.
    line = "".join(filter(str.isprintable, " ".join(words)))
    return line if len(line) <= MAX_LENGTH else line[:MAX_LENGTH] + "…"


def _secrets(source: Source) -> set[str]:
    url, password = source.url, source.login.partition(":")[2]
    # A plain word of the path, such as "login", is hidden only as a part of the path.
    steps = [f"/{step}" if step.isalpha() else step for step in re.split("[/&;]", url.path)]
    values = [part.partition("=")[2] or part for part in (*steps, *url.query.split("&"))]
    inner = re.findall(r"=([^=&;/_]+)", url.path)  # as in /user=admin_password=secret_channel=1
    found = password or source.login, *logins.credentials(source)[1:], *values, *inner
    token = [logins.basic_token(source)] if source.login else []
    return {_unescaped(secret) for secret in (*found, *token)} - {""}


def _unescaped(text: str) -> str:
    """Undoes the escapes of URLs, HTML and JSON, so that a secret has one spelling."""
    for _ in range(3):
        text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), text)
        text = html.unescape(unquote(text))
    return text.replace("\\", "").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
