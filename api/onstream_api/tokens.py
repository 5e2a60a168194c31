"""Makes the API's secrets, and keeps them in the state folder."""

import base64
import secrets
import socket
from ipaddress import ip_address
from pathlib import Path

from filelock import FileLock

from onstream_api.settings import NO_TOKEN, TOKEN_FORMAT, ApiConfig
from onstream_core.errors import SettingError

FILE, WEBHOOK_FILE = "token", "webhook-secret"


def token_for(config: ApiConfig, listener: socket.socket) -> str | None:
    """Returns the user's token or, beyond loopback, the state's own, which is made at first use."""
    if given := config.server.token:
        return None if given == NO_TOKEN else given
    if ip_address(listener.getsockname()[0]).is_loopback:
        return None
    return _kept(config.storage.state_folder / FILE, secrets.token_urlsafe(24), "ONSTREAM_TOKEN")


def webhook_key(config: ApiConfig) -> bytes:
    """As in Standard Webhooks, a secret that begins with `whsec_` is base64."""
    file, new = config.storage.state_folder / WEBHOOK_FILE, base64.b64encode(secrets.token_bytes())
    given = config.sensors.webhook_secret
    secret = given or _kept(file, f"whsec_{new.decode()}", "ONSTREAM_WEBHOOK_SECRET")
    if not secret.startswith("whsec_"):
        return secret.encode()
    try:
        return base64.b64decode(secret.removeprefix("whsec_") + "==")
    except ValueError:
        raise SettingError("the webhook secret begins with whsec_, but is not base64") from None


def _kept(file: Path, new: str, variable: str) -> str:
    """The secret in `file`, which gets `new` if it has none."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")):  # Replicas may start together.
            file.touch(mode=0o600)
            if not (secret := file.read_text("latin-1").strip()):
                file.write_text(secret := new)
    except OSError as error:
        raise SettingError(
            f"cannot keep the API's {file.name} in {file} ({error.strerror}): "
            f"give a --state that can be written, or set {variable}"
        ) from None
    if not TOKEN_FORMAT.fullmatch(secret):
        raise SettingError(f"{file} holds no usable {file.name}: delete it, and a new one is made")
    return secret
