"""The routes of remote commands and method calls. They relay frames to and from the service's command server."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse

from tidegate.scheduler.remote.frames import encode_frame
from tidegate.scheduler.remote.http_client import COMMAND_ID_HEADER
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.route_roles import require_role
from tidegate.signals.errors import InputError, TidegateError

router = APIRouter(prefix="/api", include_in_schema=False)

_CHUNK_BYTES = 1 << 18


@router.post("/commands")
@require_role("viewer")
async def start_command(request: Request, context: AppContextDependency, body: dict[str, Any]) -> Response:
    """Return the frames of a command. The command server checks the sender's role against that command."""
    if (client_version := body.get("version")) != request.app.version:
        raise InputError(
            f"the service runs Tidegate {request.app.version}, and this client is {client_version}; "
            f"install version {request.app.version}"
        )
    if (endpoint := context.command_endpoint) is None:
        raise TidegateError("this service has no command server")
    try:
        reader, writer = await asyncio.open_unix_connection(sock=endpoint.connect(), limit=_CHUNK_BYTES)
    except OSError as error:
        raise TidegateError(f"the service's command server is not available: {error}") from None
    identity, command_id = request.state.identity, secrets.token_urlsafe()

    async def relay_frames() -> AsyncIterator[bytes]:
        context.running_commands[command_id] = identity, writer
        try:
            writer.write(encode_frame({"key": endpoint.key, "actor": identity.name, "role": identity.role}))
            writer.write(encode_frame(body))
            yield b"{}\n"  # a proxy may hold the headers until the body starts
            while chunk := await reader.read(_CHUNK_BYTES):
                context.used_at = time.monotonic()
                yield chunk
        except ConnectionError:
            pass  # the client reports that the last frame is missing
        finally:
            del context.running_commands[command_id]
            writer.close()

    headers = {COMMAND_ID_HEADER: command_id, "x-accel-buffering": "no"}
    return StreamingResponse(relay_frames(), headers=headers, media_type="application/x-ndjson")


@router.post("/commands/{command_id}/input")
@require_role("viewer")
async def send_command_input(
    request: Request, context: AppContextDependency, command_id: str, body: dict[str, Any]
) -> Response:
    """Pass a line of input or an interrupt to one of the sender's running commands."""
    identity, writer = context.running_commands.get(command_id, (None, None))
    if writer is None or identity != request.state.identity:
        raise HTTPException(400, "that command is not running on this service")
    writer.write(encode_frame(body))
    await writer.drain()
    return Response(status_code=204)
