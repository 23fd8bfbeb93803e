"""The page templates, with their filters and global functions."""

import base64
import hashlib
import re
import time
from datetime import datetime
from pathlib import Path
from typing import Annotated

from fastapi import Query
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse

from tidegate.scheduler.model.formatting import format_count, format_job_names
from tidegate.scheduler.model.operation_options import MAX_REASON_LENGTH
from tidegate.scheduler.model.params import format_params
from tidegate.scheduler.model.users import includes_role
from tidegate.scheduler.rendering.html_environment import get_environment
from tidegate.scheduler.web import urls
from tidegate.scheduler.web.health import check_health
from tidegate.scheduler.web.public_paths import add_prefix_to_html
from tidegate.signals.time.durations import format_duration
from tidegate.signals.time.wall_time import DAY

PageNumber = Annotated[int, Query(alias="page", ge=1, le=1_000_000)]

_DIRECTORY = Path(__file__).parent
# The sign-in page has an inline style, since even a style sheet requires a token.
_INLINE_STYLE = (_DIRECTORY / "static" / "base.css").read_text()
INLINE_STYLE_HASH = "sha256-" + base64.b64encode(hashlib.sha256(_INLINE_STYLE.encode()).digest()).decode()


def format_time(iso: str, with_seconds: bool = False, with_zone: bool = True) -> Markup:
    """Return a `<time>` element in the UTC offset of `iso`, with the year if it is 90 days or more away."""
    local_time = datetime.fromisoformat(iso)
    day_format = "%a %-d %b" if abs(local_time.timestamp() - time.time()) < 90 * DAY else "%-d %b %Y"
    text = local_time.strftime(f"{day_format} %H:%M:%S" if with_seconds else f"{day_format} %H:%M")
    zone = f" {local_time.tzname()}" if with_zone else ""  # "UTC", or such as "UTC+09:00"
    return Markup('<time datetime="{0}" title="{0}">{1}{2}</time>').format(iso, text, zone)


def format_message(message: object) -> Markup:
    """Return `message` escaped, with a `<code>` element for each span in backticks."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(message)))


_templates = get_environment(_DIRECTORY / "templates")
_templates.filters.update(
    message=format_message,
    time=format_time,
    plural=format_count,
    duration=format_duration,
    job_names=format_job_names,
    params=format_params,
)
_templates.globals.update(
    inline_style=Markup(_INLINE_STYLE),
    max_reason_length=MAX_REASON_LENGTH,
    job_url=urls.build_job_url,
    instances_url=urls.build_instances_url,
    plan_url=urls.build_plan_url,
    with_query=urls.with_query,
    command_button=urls.build_command_button,
    command_line=urls.format_command_line,
)


def render_page(request: Request, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    """Return `template` rendered with `values` and the values that every page needs, and with public paths."""
    context, identity = request.app.state.context, request.state.identity
    health_status, health_message = check_health(context.alive_at)
    shared = {
        "identity": identity,
        "can_act": identity and includes_role(identity.role, "operator"),
        "is_admin": identity and identity.role == "admin",
        "prefix": context.proxy.prefix,
        "project_name": context.project.directory.name,
        "path": request.state.path,
        "health_problem": None if health_status == 200 else health_message,
    }
    html = _templates.get_template(template).render(shared | values)
    return HTMLResponse(add_prefix_to_html(html, context.proxy.prefix), status)


def build_redirect(request: Request, path: str) -> RedirectResponse:
    """Return a redirect to the page whose route path is `path`."""
    return RedirectResponse(request.app.state.context.proxy.prefix + path, 303)
