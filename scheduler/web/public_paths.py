"""Maps between route paths and public URLs. Handlers and templates use route paths, which have no prefix."""

import re

from starlette.datastructures import MutableHeaders
from starlette.types import Scope

from tidegate.scheduler.web.proxy_settings import ProxySettings
from tidegate.scheduler.web.route_roles import RouteTable

# Templates escape the quotes in every value, so only real attributes match.
_URL_ATTRIBUTE = re.compile(r'(\s(?:href|src|action|formaction|data-post|data-(?:[\w-]+-)?url)=")(?=/(?!/))')


def add_prefix_to_html(html: str, prefix: str) -> str:
    """Return `html` with `prefix` before each route path in a URL attribute."""
    return _URL_ATTRIBUTE.sub(rf"\g<1>{prefix}", html) if prefix else html


def get_route_path(path: str, prefix: str, routes: RouteTable) -> str:
    """Return `path` without `prefix`, which a proxy may have removed already."""
    if not prefix or not f"{path}/".startswith(f"{prefix}/"):
        return path
    remainder = path.removeprefix(prefix) or "/"
    # The prefix may equal the start of a route, as /jobs does.
    return path if routes.has_path(path) and not routes.has_path(remainder) else remainder


def apply_public_url(scope: Scope, route_path: str, proxy: ProxySettings) -> None:
    """Give `scope` the scheme, host and path that the browser used, so that `request.url` is the public URL."""
    headers = MutableHeaders(scope=scope)
    if proxy.public_url:
        scope.update(scheme=proxy.public_url.scheme, root_path=proxy.prefix, path=proxy.prefix + route_path)
        headers["host"] = proxy.public_url.authority
    elif headers.get("x-forwarded-proto") == "https" or headers.get("origin", "").startswith("https://"):
        scope["scheme"] = "https"  # no trust is needed: it affects only the sender's own cookie and links
