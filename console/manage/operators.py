"""Operators, and one's own password."""

from typing import Any, cast

from django import forms
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm, UsernameField
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_POST

from console import operators
from console.forms import done, form_page, posted, show_secret
from console.pages import actor_of, operator_page, page_of, signed_in_page
from core import setup
from core.errors import NotFound


class OperatorForm(forms.Form):
    username = UsernameField(max_length=150, validators=[User.username_validator])
    administrator = forms.BooleanField(
        required=False,
        help_text="May change things. Anyone else sees every page, logs included, and changes nothing.",
    )


def _find(id: int) -> User:
    if (user := User.objects.filter(id=id).first()) is None:
        raise NotFound("No such operator.")
    return user


def _show_password(request: HttpRequest, user: User, password: str) -> HttpResponse:
    return show_secret(
        request,
        title=f"Password of {user.username}",
        secret=password,
        usage="They can change it by clicking their name at the foot of the menu.",
        parent=reverse("operators"),
    )


@operator_page
def operator_list(request: HttpRequest) -> HttpResponse:
    page = page_of(request, User.objects.order_by("username"))
    return render(request, "console/manage/operators.html", {"page": page})


@operator_page
def new_operator(request: HttpRequest) -> HttpResponse:
    def save(data: dict[str, Any]) -> HttpResponse:
        return _show_password(request, *operators.add_operator(**data, actor=actor_of(request)))

    form = OperatorForm(posted(request))
    return form_page(request, form, save, title="New operator", button="Add", parent=reverse("operators"))


@operator_page
@require_POST
def set_role(request: HttpRequest, id: int) -> HttpResponse:
    user, administrator = _find(id), request.POST.get("becomes") == "administrator"
    operators.set_role(user, administrator=administrator, actor=actor_of(request))
    role = "an administrator" if administrator else "read-only"
    return done(request, f"{user.username} is now {role}.", "operators")


@operator_page
@require_POST
def reset_password(request: HttpRequest, id: int) -> HttpResponse:
    user = _find(id)
    return _show_password(request, user, operators.reset_password(user, actor=actor_of(request)))


@operator_page
@require_POST
def remove_operator(request: HttpRequest, id: int) -> HttpResponse:
    user = _find(id)
    operators.remove_operator(user, actor=actor_of(request))
    return done(request, f"Removed {user.username}.", "operators")


@signed_in_page
def own_password(request: HttpRequest) -> HttpResponse:
    user = cast(User, request.user)
    form = PasswordChangeForm(user, posted(request))

    def save(data: dict[str, Any]) -> HttpResponse:
        setup.set_password(user, data["new_password1"], actor=actor_of(request))
        update_session_auth_hash(request, user)
        return done(request, "Changed your password, and signed you out everywhere else.", "overview")

    return form_page(request, form, save, title="Change your password", button="Change", parent="/", own=True)
