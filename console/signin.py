"""Signing in, with a limit on guesses. The Django admin's sign-in is this one too."""

import hashlib
import math
from contextlib import suppress
from typing import Any

from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView
from django.core.cache.backends.locmem import LocMemCache
from django.core.exceptions import ValidationError
from django.http import HttpResponse
from redis import RedisError

from core import live

WINDOW_SECONDS = 300
# Failures in a window. The first is low and the others high, so that a stranger cannot easily lock
# an operator out, and cannot get far with many names or many addresses either.
MAX_FOR_NAME_AT_ADDRESS = 5
MAX_FOR_ADDRESS = 50
MAX_FOR_NAME = 100
# Operators must get in during an outage, so each process then counts for itself.
_without_redis = LocMemCache("signin", {"OPTIONS": {"MAX_ENTRIES": 100_000}})


class Attempt:
    def __init__(self, name: str, address: str) -> None:
        name = hashlib.sha256(name.casefold().encode()).hexdigest()
        self.own = f"signin:{address}:{name}"
        self.limits = {
            self.own: MAX_FOR_NAME_AT_ADDRESS,
            f"signin:{address}": MAX_FOR_ADDRESS,
            f"signin:{name}": MAX_FOR_NAME,
        }

    def begin(self) -> int:
        """The seconds to wait, or 0. It counts before the check, so parallel guesses gain nothing."""
        for key, limit in self.limits.items():
            attempts, remaining = _count(key)
            if attempts > limit:
                return max(remaining, 1)
        return 0

    def succeed(self) -> None:
        refund = live.redis().pipeline()
        for key in self.limits:
            refund.set(key, 1, ex=WINDOW_SECONDS, nx=True)
            refund.decr(key)
        refund.delete(self.own)
        try:
            refund.execute()
        except RedisError:
            for key in self.limits:
                with suppress(ValueError):
                    _without_redis.decr(key)
            _without_redis.delete(self.own)


def _count(key: str) -> tuple[int, int]:
    """The attempts in this window, and its remaining seconds."""
    counting = live.redis().pipeline()
    counting.set(key, 0, ex=WINDOW_SECONDS, nx=True)
    counting.incr(key)
    counting.ttl(key)
    try:
        _, attempts, remaining = counting.execute()
    except RedisError:
        _without_redis.add(key, 0, WINDOW_SECONDS)
        return _without_redis.incr(key), WINDOW_SECONDS
    return attempts, remaining


class SignInForm(AuthenticationForm):
    error_messages = AuthenticationForm.error_messages | {"invalid_login": "Wrong username or password."}
    wait = 0

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data
        assert self.request
        attempt = Attempt(self.cleaned_data["username"], self.request.META.get("REMOTE_ADDR", ""))
        self.wait = attempt.begin()
        if self.wait:
            raise ValidationError(f"Too many failed attempts. Try again in {math.ceil(self.wait / 60)} min.")
        cleaned = super().clean()
        attempt.succeed()
        return cleaned


class SignIn(LoginView):
    form_class = SignInForm
    template_name = "console/login.html"

    def form_invalid(self, form: Any) -> HttpResponse:
        response = super().form_invalid(form)
        if form.wait:
            response.status_code, response["Retry-After"] = 429, form.wait
        return response
