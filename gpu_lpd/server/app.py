"""The ASGI application: its routes, and the steps that all image requests share."""

import asyncio
import logging
import time
from functools import cache, partial
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import yaml
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from gpu_lpd.server.auth import is_authorized
from gpu_lpd.server.bodies import BodyReader
from gpu_lpd.server.config import ServerConfig
from gpu_lpd.server.forms import parse_form
from gpu_lpd.server.metrics import ServerMetrics
from gpu_lpd.server.protocols import (
    Endpoint,
    ErrorFormatter,
    codeproject,
    make_json_response,
    native,
    plate_recognizer,
)
from gpu_lpd.server.service import InferenceService

_logger = logging.getLogger(__name__)

_CLIENT_CLOSED_REQUEST = 499  # nginx's status code; it is counted, but never sent
_MAX_INLINE_PARSE_BYTES = 1 << 20  # a larger body is parsed on a thread, off the event loop
_ERROR_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "1"},
}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src blob: data:; connect-src 'self'; frame-ancestors 'none'"
)


def create_app(
    config: ServerConfig, service: InferenceService, metrics: ServerMetrics
) -> Starlette:
    """Return the application. The caller closes `service`."""
    handlers = _Handlers(config, service, metrics)
    routes = [
        Route(path + suffix, partial(handlers.handle_image, endpoint), methods=["POST"])
        for protocol in (native, plate_recognizer, codeproject)
        for endpoint in protocol.create_endpoints()
        for path in endpoint.paths
        for suffix in ("", "/")  # many clients would not repeat a POST after a redirect
    ]
    routes += [
        Route("/", _get_demo_page),
        Route("/openapi.json", _get_openapi_document),
        Route("/healthz", handlers.get_health),
        Route("/metrics", handlers.get_metrics),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _handle_http_error})


class _Handlers:
    def __init__(
        self, config: ServerConfig, service: InferenceService, metrics: ServerMetrics
    ) -> None:
        self._token, self._service, self._metrics = config.token, service, metrics
        self._body_reader = BodyReader(config)
        metrics.queue_size.set_function(lambda: service.queue_size)
        metrics.buffered_bytes.set_function(lambda: self._body_reader.buffered_bytes)

    async def handle_image(self, endpoint: Endpoint, request: Request) -> Response:
        """Respond in the endpoint's format, whatever the outcome, and update the metrics."""
        label, start_time = endpoint.paths[0], time.perf_counter()
        try:
            response = await self._process_image(endpoint, request)
            self._metrics.request_duration.labels(label).observe(time.perf_counter() - start_time)
        except HTTPException as error:
            response = _make_error_response(endpoint.format_error, error.status_code, error.detail)
        except ClientDisconnect:
            response = Response(status_code=_CLIENT_CLOSED_REQUEST)
        except Exception:
            _logger.exception("%s failed", label)
            response = _make_error_response(endpoint.format_error, 500, "internal server error")
        self._metrics.requests.labels(label, response.status_code).inc()
        return response

    async def get_health(self, request: Request) -> Response:
        failure = await self._service.check_health()
        status = {"status": "ok"} if failure is None else {"status": "failed", "error": failure}
        content = status | {"device": self._service.description}
        return make_json_response(content, 200 if failure is None else 503)

    async def get_metrics(self, request: Request) -> Response:
        self._check_token(request, 401)
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _process_image(self, endpoint: Endpoint, request: Request) -> Response:
        self._check_token(request, endpoint.unauthorized_status)
        self._service.check_capacity()  # also before the upload, so that a rejection is quick
        async with self._body_reader.read_body(request) as body:
            content_type = request.headers.get("content-type", "")
            parse = partial(parse_form, body, content_type, dict(request.query_params))
            form = (
                await asyncio.to_thread(parse) if len(body) > _MAX_INLINE_PARSE_BYTES else parse()
            )
            # After the body, the only message that `receive` can return is the disconnect.
            run_task = partial(self._service.run_task, wait_for_disconnect=request.receive)
            return await endpoint.handle(form, run_task)

    def _check_token(self, request: Request, status: int) -> None:
        if not is_authorized(request.headers.get("authorization", ""), self._token):
            raise HTTPException(status, "missing or wrong token: send 'Authorization: Token KEY'")


def _make_error_response(format_error: ErrorFormatter, status: int, message: str) -> Response:
    response = make_json_response(format_error(status, message), status)
    response.headers.update(_ERROR_HEADERS.get(status, {}))
    return response


async def _handle_http_error(request: Request, error: Exception) -> Response:
    """Format the errors of routing and of `/metrics`."""
    assert isinstance(error, HTTPException)
    response = _make_error_response(native.format_error, error.status_code, error.detail)
    response.headers.update(error.headers or {})
    return response


async def _get_demo_page(request: Request) -> Response:
    headers = {"Content-Security-Policy": _CONTENT_SECURITY_POLICY}
    return HTMLResponse(_read_resource("demo.html"), headers=headers)


async def _get_openapi_document(request: Request) -> Response:
    return make_json_response(_load_openapi_document())


@cache
def _load_openapi_document() -> dict[str, Any]:
    document = yaml.safe_load(_read_resource("openapi.yaml"))
    document["info"]["version"] = version("gpu-lpd")
    return document


@cache
def _read_resource(name: str) -> bytes:
    return (files(__package__) / name).read_bytes()
