"""What the API's routes share. Responses are msgspec structs, which FastAPI neither encodes nor describes."""

from typing import Annotated, Any

import msgspec
from fastapi import Depends, Query, Request, Response

from tidegate.scheduler.model.job_selectors import JobSelection
from tidegate.scheduler.model.operation_options import RangeOptions, StatusOptions, list_option_fields

_HELP = {
    field.name: field.option.help for field in (*list_option_fields(RangeOptions), *list_option_fields(StatusOptions))
}
From = Annotated[str | None, Query(alias="from", description=_HELP["start"])]
To = Annotated[str | None, Query(alias="to", description=_HELP["end"])]
Data = Annotated[bool, Query(description=_HELP["data"])]
Limit = Annotated[int, Query(ge=1, le=10_000, description="The size of a page. A Link header names the next.")]
Offset = Annotated[int, Query(ge=0, le=2**53)]
State = Annotated[list[str], Query(default_factory=list, description=_HELP["state"])]


def _build_job_selection(
    job: Annotated[list[str], Query(default_factory=list, description="A selector. It may be repeated.")],
    exclude: Annotated[list[str], Query(default_factory=list, description=_HELP["exclude"])],
    all_jobs: Annotated[bool, Query(alias="all", description=_HELP["all"])] = False,
) -> JobSelection:
    return JobSelection(tuple(filter(None, job)), tuple(filter(None, exclude)), all_jobs)


JobSelectionQuery = Annotated[JobSelection, Depends(_build_job_selection)]

SCHEMAS: dict[str, Any] = {}


class Error(msgspec.Struct):
    error: str


def describe_responses(response_type: Any, status: int = 200) -> dict[int | str, dict[str, Any]]:
    """Return a route's `responses`, and add the schemas that they refer to to `SCHEMAS`."""
    (success_schema, error_schema), components = msgspec.json.schema_components(
        [response_type, Error], ref_template="#/components/schemas/{name}"
    )
    SCHEMAS.update(components)
    return {
        status: {"content": {"application/json": {"schema": success_schema}}},
        "4XX": {
            "description": "Refused; nothing has changed",
            "content": {"application/json": {"schema": error_schema}},
        },
    }


def build_json_response(value: object, status: int = 200) -> Response:
    """Return a response with `value` encoded as JSON."""
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def build_page_response(request: Request, items: list[Any], **next_query: object) -> Response:
    """Return a page of `items`. `next_query` has the query parameters of the next page, if there is one."""
    response = build_json_response(items)
    if next_query:
        response.headers["link"] = f'<{request.url.include_query_params(**next_query)}>; rel="next"'
    return response


def paginate_by_offset(request: Request, items: list[Any], limit: int, offset: int) -> Response:
    """Return a page of `items`, which start at `offset` and exceed `limit` if there is a next page."""
    return build_page_response(request, items[:limit], **({"offset": offset + limit} if len(items) > limit else {}))
