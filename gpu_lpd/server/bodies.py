"""Reading request bodies into a bounded amount of memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import Request

from gpu_lpd.server.config import ServerConfig


@dataclass(eq=False)
class _Body:
    timeout: asyncio.Timeout
    data: bytearray = field(default_factory=bytearray)
    byte_count: int = 0  # its share of the buffered bytes
    is_evicted: bool = False


class BodyReader:
    """Limits the size of each body, the time to send it, and the total size of all bodies.

    An upload takes no slot in the request queue until it is complete. When the total reaches
    `config.max_buffered_bytes`, the oldest incomplete uploads are rejected, so stalled clients
    cannot block the others.
    """

    def __init__(self, config: ServerConfig) -> None:
        self.buffered_bytes = 0
        self._config = config
        self._incomplete_bodies: dict[_Body, None] = {}  # an ordered set, oldest first

    @asynccontextmanager
    async def read_body(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the body, which counts towards the total until the block ends.

        Raises:
            HTTPException: 413 for a body that is too large, 408 for a timeout, 429 for eviction.
            ClientDisconnect: The client closed the connection.
        """
        self._check_size(int(request.headers.get("content-length", 0)))
        body = _Body(asyncio.timeout(self._config.client_timeout))
        try:
            yield await self._receive_body(request, body)
        finally:
            self._release_body(body)

    async def _receive_body(self, request: Request, body: _Body) -> bytes:
        try:
            async with body.timeout:
                async for chunk in request.stream():
                    self._append_chunk(body, chunk)
        except TimeoutError:
            if not body.is_evicted:
                timeout = self._config.client_timeout
                raise HTTPException(
                    408, f"the body did not arrive within {timeout:g} s (--client-timeout)"
                ) from None
        if body.is_evicted:
            raise HTTPException(429, "the buffer for request bodies is full")
        self._incomplete_bodies.pop(body, None)
        data = bytes(body.data)
        body.data.clear()
        return data

    def _append_chunk(self, body: _Body, chunk: bytes) -> None:
        if body.is_evicted:
            return
        self._check_size(body.byte_count + len(chunk))
        self._incomplete_bodies[body] = None
        body.data += chunk
        body.byte_count += len(chunk)
        self.buffered_bytes += len(chunk)
        while self.buffered_bytes > self._config.max_buffered_bytes:
            oldest = next(iter(self._incomplete_bodies))
            self._release_body(oldest)
            oldest.is_evicted = True
            if not oldest.timeout.expired():
                oldest.timeout.reschedule(0)

    def _release_body(self, body: _Body) -> None:
        self._incomplete_bodies.pop(body, None)
        self.buffered_bytes -= body.byte_count
        body.byte_count = 0
        body.data.clear()

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self._config.max_body_bytes:
            raise HTTPException(
                413, f"the body exceeds {self._config.max_body_mb:g} MB (--max-body-mb)"
            )
