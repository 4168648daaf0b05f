"""Starting and stopping Uvicorn."""

import logging
import math
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.signals import ShutdownHandler
from gpu_lpd.reading import PlateReader
from gpu_lpd.server.app import create_app
from gpu_lpd.server.config import ServerConfig
from gpu_lpd.server.connections import create_protocol_class
from gpu_lpd.server.executors import create_executor
from gpu_lpd.server.metrics import ServerMetrics
from gpu_lpd.server.service import InferenceService
from gpu_lpd.settings import Settings

_logger = logging.getLogger(__name__)


def run_server(config: ServerConfig, settings: Settings, reader: PlateReader) -> None:
    """Implement `serve`. Uvicorn re-raises a signal once the requests in flight have finished."""
    with ShutdownHandler().handle_signals(), open_server(config, settings, reader) as opened:
        server, listener = opened
        server.run([listener])


@contextmanager
def open_server(
    config: ServerConfig, settings: Settings, reader: PlateReader
) -> Iterator[tuple[uvicorn.Server, socket.socket]]:
    """Bind the address and start the workers. Yield the server, and the socket to run it on."""
    metrics = ServerMetrics()
    with _create_listener(config.host, config.port) as listener:
        executor = create_executor(config, settings, reader, metrics.batch_size.observe)
        with closing(InferenceService(executor, config.max_queue_size)) as service:
            uvicorn_config = uvicorn.Config(
                create_app(config, service, metrics),
                http=create_protocol_class(config),
                ws="none",
                lifespan="off",
                timeout_keep_alive=math.ceil(config.client_timeout),
                log_config=None,
                access_log=False,  # a query string may hold a plate's text or a misplaced token
                proxy_headers=False,
                server_header=False,
                headers=[("X-Content-Type-Options", "nosniff")],
            )
            host = f"[{config.host}]" if ":" in config.host else config.host
            port = listener.getsockname()[1]
            _logger.info("serving on http://%s:%d (%s)", host, port, service.description)
            yield uvicorn.Server(uvicorn_config), listener


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise LpdError(f"cannot listen on --host {host} --port {port}: {error.strerror}") from None
    # Connections inherit this. Without it, each response would wait 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
