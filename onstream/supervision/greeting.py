"""Tells the user where the API is, and how to call it."""

import shlex
import socket
from urllib.parse import quote

from onstream import terminal
from onstream.config import UpConfig
from onstream_api import address, tokens
from onstream_api.settings import NO_TOKEN, ApiConfig
from onstream_core.config.storage import EXAMPLE_IMAGE
from onstream_core.wire.layout import DEFAULT
from onstream_producer.stream import Stream


def say_address(config: ApiConfig, listener: socket.socket) -> None:
    url, token = address.url(listener), _made_token(config, listener)
    terminal.say(f"onstream is at {url}. Ctrl-C stops it.", "bold")
    if config.sensors.webhooks and not config.sensors.webhook_secret:
        file = config.storage.state_folder / tokens.WEBHOOK_FILE
        terminal.say(f"Webhooks are signed with the secret that is kept in {file}.")
    if token:
        file = config.storage.state_folder / tokens.FILE
        terminal.say(f"Other machines can reach it, so it needs the token that is kept in {file}.")
        terminal.say("These links open the page with it. Whoever has one can see images and teach.")
        # A browser sends no fragment to a server, so the token reaches no log.
        for link, interface in {url: "", **address.network_urls(listener)}.items():
            terminal.say(f"  {link}/#token={quote(token, safe='')}  {interface}".rstrip(), "cyan")


def say_next_steps(
    config: UpConfig, listener: socket.socket, stream: Stream | None, classifier: str
) -> None:
    url = address.url(listener)
    if classifier != DEFAULT:
        url += f"/classifiers/{quote(classifier, safe='')}"
    curl = "curl -g" if "[" in url else "curl"
    if token := _made_token(config, listener):
        curl += f" -H {shlex.quote(f'Authorization: Bearer {token}')}"
    terminal.say("Open that in a browser to watch it learn, ask it and teach it.")
    if stream:
        sample, example = stream.sample(0), config.storage.state_folder.absolute() / EXAMPLE_IMAGE
        example.write_bytes(sample.image)
        terminal.say(f"\nIn another terminal, ask about an image labelled {sample.label!r}:")
        upload = shlex.quote(f"@{example}")
        # --retry follows Retry-After, so the line also works before the first model is out.
        terminal.say(f"  {curl} -sf --retry 30 --data-binary {upload} {url}/predict\n", "cyan")
    elif config.cameras.camera:
        terminal.say("In Sensors there, draw on a camera's picture, and tell it what it sees.")
        if config.server.token in (None, NO_TOKEN):
            terminal.say("\nIn another terminal, follow the answers:")
        else:
            terminal.say("\nIn another terminal that has ONSTREAM_TOKEN, follow the answers:")
            curl += ' -H "Authorization: Bearer $ONSTREAM_TOKEN"'
        terminal.say(f"  {curl} -N {url}/predictions\n", "cyan")
    else:
        terminal.say("\nIn another terminal, check its status:")
        terminal.say(f"  {curl} {url}/status", "cyan")
        terminal.say("POST your images to /learn?label=NAME to teach it, and to /predict to ask.\n")


def _made_token(config: ApiConfig, listener: socket.socket) -> str | None:
    """A token that the user gave is never printed."""
    return None if config.server.token else tokens.token_for(config, listener)
