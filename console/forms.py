"""The one way in which the Console shows a form and acts on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from rest_framework.exceptions import ValidationError

from core.api.errors import as_api_error
from core.errors import Conflict, Invalid, Unprocessable


def form_page(
    request: HttpRequest,
    form: forms.BaseForm,
    save: Callable[[dict[str, Any]], HttpResponse],
    template: str = "console/form.html",
    **context: Any,
) -> HttpResponse:
    """`save` takes the cleaned data. What it refuses is shown on the form, with what was typed."""
    if form.is_valid():
        with showing_refusals(form):
            return save(form.cleaned_data)
    return render(request, template, {"form": form, **context}, status=400 if form.is_bound else 200)


@contextmanager
def showing_refusals(form: forms.BaseForm) -> Iterator[None]:
    """Puts a refusal beside the field that it names. A receiver that fails is no one field's fault."""
    try:
        yield
    except (Conflict, Invalid, Unprocessable, ValidationError) as refusal:
        error = as_api_error(refusal)
        field = (error.param or "").partition(".")[0]
        if field in form.fields and not isinstance(error, Unprocessable):
            form.add_error(field, error.message.removeprefix(f"{error.param}: "))
        else:
            form.add_error(None, error.message)


def posted(request: HttpRequest) -> Any:
    """A form's data: None, which leaves it unbound, unless it was submitted."""
    return request.POST if request.method == "POST" else None


def done(request: HttpRequest, message: str, to: str, *arguments: Any) -> HttpResponse:
    messages.success(request, message)
    return redirect(to, *arguments)


def show_secret(request: HttpRequest, **context: Any) -> HttpResponse:
    """Answers the POST itself, because a redirect would mean storing the secret somewhere."""
    return render(request, "console/secret.html", context, status=201)


class NameToDelete(forms.Form):
    name = forms.CharField(label="Type its name to confirm")

    def __init__(self, data: Any, name: str) -> None:
        super().__init__(data)
        self.expected = name
        self.fields["name"].widget.attrs["autocomplete"] = "off"

    def clean_name(self) -> str:
        if self.cleaned_data["name"] != self.expected:
            raise forms.ValidationError(f"That is not “{self.expected}”.")
        return self.expected
