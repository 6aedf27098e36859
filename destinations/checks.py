import re
from ipaddress import ip_network
from typing import Any

from django.conf import settings
from django.core import checks


@checks.register()
def check_settings(**_: Any) -> list[checks.CheckMessage]:
    problems: list[checks.CheckMessage] = []
    for cidr in settings.OUTBOUND_ALLOW:
        try:
            ip_network(cidr, strict=False)
        except ValueError:
            message = f"SANDSCOPE_OUTBOUND_ALLOW holds {cidr!r}, which is no address or CIDR."
            problems.append(
                checks.Error(message, hint="Write, say, 10.0.0.0/8,127.0.0.1.", id="destinations.E001")
            )
    if not settings.ENCRYPTION_KEYS or not all(
        re.fullmatch(r"[\w+/-]{43}=", key, re.ASCII) for key in settings.ENCRYPTION_KEYS
    ):
        message = "Each key in SANDSCOPE_ENCRYPTION_KEYS must be 32 bytes in base64."
        problems.append(
            checks.Error(message, hint="Make one with `openssl rand -base64 32`.", id="destinations.E002")
        )
    return problems
