"""`{% load console %}`: the filters and parts that pages are written with."""

from html import unescape
from typing import Any
from urllib.parse import urlencode

from django import template
from django.core.paginator import Page
from django.forms import BaseForm
from django.template import RequestContext
from django.template.loader import render_to_string
from django.templatetags.static import static
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import mark_safe

from console import filters, navigation, pages
from console.charts import Chart
from console.ranges import TimeRange
from core.models import Project

register = template.Library()
register.filters.update(filters.register.filters)

# Shares of a limit at which a meter changes colour.
WARN_AT, BAD_AT = 0.75, 0.9


@register.simple_tag
def icon(name: str) -> str:
    sprite = static("console/vendor/lucide/icons.svg")
    return format_html('<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', sprite, name)


@register.simple_tag
def copy_id(value: Any, length: int = 8) -> str:
    """Shows the start of an id, or all of it for a length of 0, and copies it whole."""
    text = str(value)
    return format_html(
        '<button type="button" class="copy-id" data-copy="{0}" title="Copy {0}">{1}{2}</button>',
        text,
        text[: length or None],
        icon("copy"),
    )


@register.simple_tag
def badge(text: str, tone: str = "neutral") -> str:
    return format_html('<span class="badge {}">{}</span>', tone, text)


@register.simple_tag
def meter(value: float | None, limit: float | None = 1) -> str:
    """Decoration: the figure itself goes beside it."""
    if value is None or isinstance(value, str) or not limit:
        return ""
    share = float(value) / float(limit)
    return format_html(
        '<svg class="meter {}" aria-hidden="true"><rect width="{}%" height="100%"/></svg>',
        "bad" if share >= BAD_AT else "warn" if share >= WARN_AT else "",
        round(max(0, min(share, 1)) * 100, 1),
    )


@register.simple_tag
def gauge(share: float | None) -> str:
    """A meter for a table, where an unknown one keeps its column's figures in line."""
    return meter(share) or mark_safe('<span class="meter unknown"></span>')


@register.simple_tag(takes_context=True)
def live(context: RequestContext, id: str, seconds: int = 5, soon: bool = False) -> str:
    """Attributes for an element that keeps itself current, by fetching this page again.

    `soon` is for one that has better figures when refreshed than a page can wait for.
    """
    return format_html(
        'id="{0}" data-live hx-get="{1}" hx-trigger="{3}every {2}s" hx-select="#{0}" hx-swap="outerHTML" '
        'hx-disinherit="*"',
        id,
        context.request.get_full_path(),
        seconds,
        "load delay:300ms, " if soon and not pages.is_refresh(context.request) else "",
    )


@register.simple_tag(takes_context=True)
def base_url(context: RequestContext) -> str:
    return pages.base_url(context.request)


@register.inclusion_tag("console/parts/stat.html")
def stat(label: str, value: Any, note: str = "", href: str = "", tone: str = "", share: Any = None) -> dict:
    return {"label": label, "value": value, "note": note, "href": href, "tone": tone, "share": share}


@register.inclusion_tag("console/parts/command.html")
def command(text: str) -> dict[str, Any]:
    return {"text": text}


@register.simple_block_tag
def commands(content: str) -> str:
    """`{% command %}` for text that is written in the template, with variables in it."""
    return render_to_string("console/parts/command.html", {"text": unescape(content.strip())})


@register.simple_block_tag
def empty_state(content: str, title: str, symbol: str = "inbox") -> str:
    return format_html('<div class="empty">{}<strong>{}</strong>{}</div>', icon(symbol), title, content)


@register.inclusion_tag("console/parts/chart.html")
def chart(chart: Chart, short: bool = False) -> dict[str, Any]:
    return {"chart": chart, "description": chart.description(), "short": short}


@register.inclusion_tag("console/parts/fields.html")
def fields(form: BaseForm) -> dict[str, Any]:
    return {"form": form}


@register.inclusion_tag("console/parts/range.html", takes_context=True)
def range_picker(context: RequestContext, span: TimeRange, zoomable: bool = True) -> dict[str, Any]:
    """With a zoomable one on the page, dragging over a chart puts `from` and `to` in the URL."""
    query = context.request.GET.copy()
    for name in ("from", "to", "since", "until", "page"):
        query.pop(name, None)
    zoomed = isinstance(span, TimeRange) and "from" in context.request.GET
    return {
        "span": span,
        "zoomable": zoomable,
        "zoomed": zoomed,
        "query": query,
        "path": context.request.path,
    }


@register.inclusion_tag("console/parts/pager.html", takes_context=True)
def pager(context: RequestContext, page: Page) -> dict[str, Any]:
    return {"page": page, "query": context.request.GET}


@register.simple_tag(takes_context=True)
def sort_header(context: RequestContext, label: str, name: str, style: str = "") -> str:
    """Names sort upwards, and figures downwards."""
    query = context.request.GET.copy()
    query.pop("page", None)
    query["sort"] = name
    direction = "ascending" if name == "name" else "descending"
    state = format_html(' aria-sort="{}"', direction) if context.get("sort") == name else ""
    return format_html('<th class="{}"{}><a href="?{}">{}</a></th>', style, state, query.urlencode(), label)


@register.inclusion_tag("console/parts/select.html", takes_context=True)
def select(context: RequestContext, name: str, blank: str, options: dict[str, str]) -> dict[str, Any]:
    """A filter on one query parameter."""
    chosen = pages.text_of(context.request, name).lower()
    return {"name": name, "blank": blank, "options": options, "chosen": chosen}


@register.inclusion_tag("console/parts/project_select.html", takes_context=True)
def project_select(context: RequestContext, chosen: Project | None, all: bool = True) -> dict[str, Any]:
    return {"projects": Project.objects.order_by("name").values("id", "name"), "chosen": chosen, "all": all}


@register.simple_tag(takes_context=True)
def keep_params(context: RequestContext, *names: str) -> str:
    """Hidden fields that carry parameters through a filter form."""
    query = context.request.GET
    kept = [(name, query[name]) for name in names if query.get(name)]
    return format_html_join("", '<input type="hidden" name="{}" value="{}">', kept)


@register.simple_tag(takes_context=True)
def sidebar(context: RequestContext) -> dict[str, list[dict[str, Any]]]:
    here = context.request.path + "/"

    def entry(label: str, name: str, symbol: str) -> dict[str, Any]:
        path = reverse(name)
        return {"label": label, "path": path, "icon": symbol, "current": here.startswith(path + "/")}

    return {group: [entry(*link) for link in links] for group, links in navigation.SIDEBAR.items()}


@register.inclusion_tag("console/parts/tabs.html", takes_context=True)
def tabs(context: RequestContext, section: str, *arguments: Any) -> dict[str, Any]:
    named = navigation.TABS[section]
    paths = {label: reverse(name, args=arguments) for label, name in named.items()}
    return {"section": section, "paths": paths, "here": context.request.path}


@register.inclusion_tag("console/parts/action.html", takes_context=True)
def action(context: RequestContext, label: str, name: str, *arguments: Any, **options: Any) -> dict[str, Any]:
    """A button that posts to a URL name. Options: `confirm` (a question), `style`, and fields to send."""
    return {
        "allowed": pages.may_change(context.request),
        "label": label,
        "path": reverse(name, args=arguments),
        "confirm": options.pop("confirm", ""),
        "style": options.pop("style", "small"),
        "fields": options,
    }


@register.simple_tag
def link(name: str, *arguments: Any, **query: Any) -> str:
    """`{% url %}` with a query, from which empty values are left out."""
    return reverse(name, args=arguments, query={key: value for key, value in query.items() if value})


@register.simple_tag(takes_context=True)
def link_here(context: RequestContext, **query: Any) -> str:
    """This page, with no query but the one given."""
    return f"{context.request.path}?{urlencode({key: value for key, value in query.items() if value})}"
