"""Encryption of stored credentials. The first of `ENCRYPTION_KEYS` encrypts, and any of them decrypts."""

from typing import TYPE_CHECKING, Any

import msgspec
from django.conf import settings

from core.errors import Unprocessable

if TYPE_CHECKING:
    from cryptography.fernet import MultiFernet


class Unreadable(Unprocessable):
    code = "credentials_unreadable"


def _keys() -> MultiFernet:
    from cryptography.fernet import Fernet, MultiFernet

    # Fernet takes only the URL-safe alphabet, and `openssl rand -base64` gives the other.
    return MultiFernet([Fernet(key.replace("+", "-").replace("/", "_")) for key in settings.ENCRYPTION_KEYS])


def seal(value: Any) -> str:
    return _keys().encrypt(msgspec.json.encode(value)).decode()


def unseal(token: str) -> Any:
    from cryptography.fernet import InvalidToken

    try:
        return msgspec.json.decode(_keys().decrypt(token))
    except InvalidToken:
        raise Unreadable(
            "The stored credentials were encrypted with a key that SANDSCOPE_ENCRYPTION_KEYS no longer "
            "holds. Put that key back, or give the credentials again."
        ) from None
