"""The connection limits that Uvicorn lacks, and that an ASGI application cannot enforce."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gpu_lpd.server.config import ServerConfig

MAX_HEADER_BYTES = 1 << 16


def create_protocol_class(config: ServerConfig) -> type[asyncio.Protocol]:
    """Return a Uvicorn protocol whose connections share one set of limits."""

    class ConfiguredProtocol(_LimitedProtocol):
        limits = config
        waiting_connections = {}  # noqa: RUF012

    return ConfiguredProtocol


class _LimitedProtocol(HttpToolsProtocol):
    """Aborts connections whose clients are slow to send headers or to read a response.

    A connection is waiting, for its client, unless the server holds a complete request of it.
    Above `max_connections`, or `max_buffered_bytes` of unsent responses, those that have waited
    longest are aborted, so a new client is still served.
    """

    limits: ServerConfig
    waiting_connections: dict["_LimitedProtocol", None]  # an ordered set, oldest first

    _timer: asyncio.TimerHandle | None = None
    _header_bytes: int | None = 0  # None while a body is being received

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_waiting()
        if len(self.connections) > self.limits.max_connections:
            next(iter(self.waiting_connections))._abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        self.waiting_connections.pop(self, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._header_bytes is not None:
            self._header_bytes += len(data)
        super().data_received(data)
        if (self._header_bytes or 0) > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the request headers exceed {MAX_HEADER_BYTES} bytes")

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        if not self.transport.get_write_buffer_size():  # or the previous response is still unread
            self._cancel_timer()  # `BodyReader` has its own timeout, which responds with a 408
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        if self._timer is None:
            self.waiting_connections.pop(self, None)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._start_waiting()
        if self.transport.get_write_buffer_size():
            self._limit_unsent_bytes()
        super().on_response_complete()

    def _start_waiting(self) -> None:
        self._cancel_timer()
        self._timer = self.loop.call_later(self.limits.client_timeout, self._abort)
        self.waiting_connections.pop(self, None)
        self.waiting_connections[self] = None

    def _limit_unsent_bytes(self) -> None:
        total_bytes = 0
        for connection in reversed(list(self.waiting_connections)):
            unsent_bytes = connection.transport.get_write_buffer_size()
            total_bytes += unsent_bytes
            if (
                unsent_bytes
                and total_bytes > self.limits.max_buffered_bytes
                and connection is not self
            ):
                connection._abort()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _abort(self) -> None:
        self.waiting_connections.pop(self, None)
        self.connections.discard(self)
        self.transport.abort()
