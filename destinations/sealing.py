"""Encryption of stored credentials. The first of `ENCRYPTION_KEYS` encrypts, and any of them decrypts."""

from typing import Any

import msgspec
from django.conf import settings
lazy from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from core.errors import Unprocessable


class Unreadable(Unprocessable):
    code = "credentials_unreadable"


def _keys() -> MultiFernet:
    # Fernet takes only the URL-safe alphabet, and `openssl rand -base64` gives the other.
    return MultiFernet([Fernet(key.replace("+", "-").replace("/", "_")) for key in settings.ENCRYPTION_KEYS])


def seal(value: Any) -> str:
    return _keys().encrypt(msgspec.json.encode(value)).decode()


def unseal(token: str) -> Any:
    try:
        return msgspec.json.decode(_keys().decrypt(token))
    except InvalidToken:
        raise Unreadable(
            "The stored credentials were encrypted with a key that SANDSCOPE_ENCRYPTION_KEYS no longer "
            "holds. Put that key back, or give the credentials again."
        ) from None
