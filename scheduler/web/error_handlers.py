"""Error responses: a page for a browser, and `{"error": message}` for other clients."""

from urllib.parse import quote

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from tidegate.scheduler.model.formatting import escape_unprintable_lines
from tidegate.scheduler.operations.dependency_editor import FileChangedError
from tidegate.scheduler.queries.request_preview import PlanChangedError
from tidegate.scheduler.web.api.responses import build_json_response
from tidegate.scheduler.web.templating import render_page
from tidegate.signals.errors import InputError, TidegateError

_MAX_CHARACTERS = 4000


def build_error_response(request: Request, status: int, message: str) -> Response:
    """Return `message` as a page or as JSON, according to the request's `Accept` header and path."""
    message = escape_unprintable_lines(message[:_MAX_CHARACTERS])
    path, query = request.state.path, request.url.query
    is_page = "text/html" in request.headers.get("accept", "") and not path.startswith("/api/")
    if is_page and request.state.identity:
        return render_page(request, "error.html", status, message=message)
    if is_page and status in (401, 403, 503):
        next_path = quote(path) + f"?{query}" * bool(query) if request.method == "GET" else "/"
        return build_sign_in_response(request, next_path, None if status == 401 else message, status)
    return _add_challenge(request, build_json_response({"error": message}, status))


def build_sign_in_response(request: Request, next_path: str, problem: str | None, status: int = 401) -> Response:
    """Return the sign-in form, which leads to the route path `next_path`."""
    return _add_challenge(request, render_page(request, "sign_in.html", status, then=next_path, problem=problem))


def _add_challenge(request: Request, response: Response) -> Response:
    if response.status_code == 401:
        has_basic_credentials = request.headers.get("authorization", "").lower().startswith("basic ")
        if has_basic_credentials and "sec-fetch-mode" in request.headers:
            response.status_code = 403  # on a 401, a browser discards the password that it sent to the proxy
        else:
            response.headers["www-authenticate"] = "Bearer"
    return response


def register_error_handlers(app: FastAPI) -> None:
    """Make `app` respond to every expected exception with `build_error_response`."""

    @app.exception_handler(TidegateError)
    def handle_tidegate_error(request: Request, error: TidegateError) -> Response:
        is_conflict = isinstance(error, FileChangedError | PlanChangedError)
        status = 409 if is_conflict else 400 if isinstance(error, InputError) else 503
        return build_error_response(request, status, str(error))

    @app.exception_handler(HTTPException)
    def handle_http_error(request: Request, error: HTTPException) -> Response:
        not_found_message = f"there is nothing at {request.state.path}; /api/openapi.json lists the routes"
        response = build_error_response(
            request, error.status_code, not_found_message if error.status_code == 404 else error.detail
        )
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(RequestValidationError)
    def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        lines = []
        for detail in error.errors():
            location, *path = detail["loc"]
            if detail["type"] == "json_invalid" or (location == "body" and not path):
                lines.append("the body must be a JSON object")
            else:
                lines.append(f"{'.'.join(map(str, path))}: {detail['msg']}")
        return build_error_response(request, 400, "\n".join(lines))
