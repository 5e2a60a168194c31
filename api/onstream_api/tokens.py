"""Gives the API a token whenever other machines can reach it."""

import secrets
import socket
from ipaddress import ip_address

from filelock import FileLock

from onstream_api.settings import NO_TOKEN, TOKEN_FORMAT, ApiConfig
from onstream_core.errors import SettingError

FILE = "token"  # in the state folder


def token_for(config: ApiConfig, listener: socket.socket) -> str | None:
    """Returns the user's token or, beyond loopback, the state's own, which is made at first use."""
    if given := config.server.token:
        return None if given == NO_TOKEN else given
    if ip_address(listener.getsockname()[0]).is_loopback:
        return None
    file = config.storage.state_folder / FILE
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")):  # Replicas may start together.
            file.touch(mode=0o600)
            if not (token := file.read_text("latin-1").strip()):
                file.write_text(token := secrets.token_urlsafe(24))
    except OSError as error:
        raise SettingError(
            f"cannot keep the API's token in {file} ({error.strerror}): "
            "give a --state that can be written, or set ONSTREAM_TOKEN"
        ) from None
    if not TOKEN_FORMAT.fullmatch(token):
        raise SettingError(f"{file} holds no usable token: delete it, and a new one is made")
    return token
