"""The FastAPI application: all routes, behind the security middleware."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
lazy from prometheus_client import generate_latest

from tidegate.scheduler.web.api import command_routes, history_routes, read_routes, user_routes, write_routes
from tidegate.scheduler.web.api.responses import SCHEMAS
from tidegate.scheduler.web.app_context import AppContext, AppContextDependency
from tidegate.scheduler.web.error_handlers import register_error_handlers
from tidegate.scheduler.web.health import check_health
from tidegate.scheduler.web.pages import (
    activity,
    dependencies,
    forecast,
    graph,
    instance,
    job_page,
    login,
    overview,
    plan,
    request_page,
    timeline,
)
from tidegate.scheduler.web.route_roles import RouteTable, require_role
from tidegate.scheduler.web.security_middleware import SecurityMiddleware
lazy from tidegate.scheduler.web.metrics import Metrics

_monitoring = APIRouter(tags=["Monitor"], default_response_class=PlainTextResponse)
_resources = APIRouter(include_in_schema=False)
_static_files = StaticFiles(directory=Path(__file__).parent / "static")


@_monitoring.head("/healthz", name="healthz", include_in_schema=False)
@_monitoring.get(
    "/healthz",
    name="healthz",
    openapi_extra={"security": []},
    responses={503: {"description": "The scheduler is unresponsive"}},
)
@require_role("anyone")
async def report_health(context: AppContextDependency) -> Response:
    """Return whether the scheduler's event loop is responsive. A standby is healthy."""
    status, text = check_health(context.alive_at)
    return PlainTextResponse(text, status)


@_monitoring.get("/metrics", name="metrics")
@require_role("viewer")
def export_metrics(context: AppContextDependency) -> Response:
    """Return the metrics in the Prometheus text format."""
    return Response(generate_latest(Metrics(context)), media_type="text/plain; version=0.0.4")


@_resources.api_route("/static/{path:path}", methods=["GET", "HEAD"])
@require_role("viewer")
async def serve_static_file(request: Request, path: str) -> Response:
    """Return a script, a style sheet or an image."""
    return await _static_files.get_response(path, request.scope)


@_resources.get("/api/openapi.json")
@require_role("viewer")
def describe_api(request: Request, context: AppContextDependency) -> Response:
    """Return the OpenAPI document."""
    return JSONResponse(request.app.openapi() | {"servers": [{"url": context.proxy.prefix or "/"}]})


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        schema["components"]["schemas"].update(SCHEMAS)
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        return schema


def create_app(context: AppContext) -> FastAPI:
    """Return the application, whose handlers share `context`."""
    app = _App(
        title="Tidegate",
        version=version("tidegate"),
        openapi_url=None,  # the built-in route has no role, and its viewers load scripts from other sites
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.context = context
    register_error_handlers(app)
    for module in (read_routes, write_routes, user_routes, login, overview, graph, dependencies, activity):
        app.include_router(module.router)
    for module in (history_routes, job_page, timeline, forecast):
        app.include_router(module.router)
    for module in (instance, plan, request_page):
        app.include_router(module.router)
    app.include_router(command_routes.router)
    app.include_router(_monitoring)
    app.include_router(_resources)
    app.add_middleware(SecurityMiddleware, context, RouteTable(app))
    return app
