"""Projects and their keys."""

from typing import Any

from django import forms
from django.db.models import Count, Model, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_POST

from console.forms import NameToDelete, done, form_page, posted, show_secret
from console.pages import actor_of, base_url, operator_page, page_of, text_of
from core import keys, projects
from core.lookups import by_id, get_project
from core.models import Account, App, Key, Project, Session

RECENT_EVENTS = 20


class ProjectForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="Containers join it by the label sandscope.project.")
    account = forms.ModelChoiceField(
        Account.objects.order_by("name"),
        required=False,
        empty_label="A new account, on the unmetered plan",
        help_text="Projects of one account share its plan and balance.",
    )


class KeyForm(forms.Form):
    name = forms.CharField(max_length=200, help_text="What will use it, such as ci or grafana.")
    scopes = forms.MultipleChoiceField(
        choices=Key.Scope.choices,
        initial=[Key.Scope.READ, Key.Scope.WRITE],
        widget=forms.CheckboxSelectMultiple,
        help_text="Admin includes the other two, and manages destinations.",
    )
    user_id = forms.CharField(
        label="User", max_length=200, initial="owner", help_text="Whose agent runs it reports and reads."
    )


def _counted(rows: QuerySet[Model]) -> Coalesce:
    own = rows.filter(project=OuterRef("id")).values("project")
    return Coalesce(Subquery(own.annotate(count=Count("*")).values("count")), 0)


@operator_page
def project_list(request: HttpRequest) -> HttpResponse:
    found = Project.objects.filter(name__icontains=text_of(request, "q")).select_related("account")
    counted = found.order_by("name").annotate(
        session_count=_counted(Session.objects.all()),
        app_count=_counted(App.objects.all()),
        key_count=_counted(Key.objects.filter(revoked_at=None, session=None)),
    )
    return render(request, "console/manage/projects.html", {"page": page_of(request, counted)})


@operator_page
def new_project(request: HttpRequest) -> HttpResponse:
    def save(data: dict[str, Any]) -> HttpResponse:
        project = projects.create_project(**data, actor=actor_of(request))
        return done(request, f"Created {project.name}.", "project", project.id)

    form = ProjectForm(posted(request))
    return form_page(request, form, save, title="New project", button="Create", parent=reverse("projects"))


@operator_page
def project_page(request: HttpRequest, id: str) -> HttpResponse:
    project = get_project(id)
    context = {
        "project": project,
        "page": page_of(request, keys.live_keys(project).order_by("-created_at")),
        "events": project.events.order_by("-created_at")[:RECENT_EVENTS],
    }
    return render(request, "console/manage/project.html", context)


@operator_page
def delete_project(request: HttpRequest, id: str) -> HttpResponse:
    project = get_project(id)

    def save(data: dict[str, Any]) -> HttpResponse:
        projects.delete_project(project, actor=actor_of(request))
        return done(request, f"Deleted {project.name}.", "projects")

    return form_page(
        request,
        NameToDelete(posted(request), project.name),
        save,
        title=f"Delete {project.name}",
        warning="This revokes its keys and purges its sessions, apps and logs. It cannot be undone.",
        button="Delete the project",
        parent=reverse("project", args=[id]),
    )


@operator_page
def new_key(request: HttpRequest, id: str) -> HttpResponse:
    project = get_project(id)
    parent = reverse("project", args=[id])

    def save(data: dict[str, Any]) -> HttpResponse:
        key, secret = keys.issue_key(project, **data, actor=actor_of(request))
        return show_secret(
            request,
            title=f"Key {key.name}",
            secret=secret,
            usage="Send it as a bearer token, or give it to the glac client:",
            command=f"export GLAC_URL={base_url(request)} GLAC_API_KEY={secret}",
            parent=parent,
        )

    title = f"New key for {project.name}"
    return form_page(request, KeyForm(posted(request)), save, title=title, button="Issue", parent=parent)


@operator_page
@require_POST
def revoke_key(request: HttpRequest, id: str, key_id: str) -> HttpResponse:
    key = by_id(keys.live_keys(get_project(id)), key_id)
    keys.revoke_key(key, actor=actor_of(request))
    return done(request, f"Revoked {key.name}.", "project", id)
