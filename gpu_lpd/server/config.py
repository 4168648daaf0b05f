"""The server's options."""

import ipaddress
import re
from dataclasses import dataclass, field

from gpu_lpd.errors import LpdError

_MAX_BUFFERED_BODIES = 8
_VALID_RANGES = {
    "port": (0, 65_535),
    "workers": (1, 1024),
    "max_body_mb": (0.001, 1000),
    "max_megapixels": (0.001, 10_000),
    "max_queue_size": (1, 10_000),
    "max_connections": (1, 100_000),
    "max_batch_size": (1, 256),
    "max_batch_delay_ms": (0, 1000),
    "client_timeout": (0.1, 3600),
}


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """The options of `gpu-lpd serve` that do not affect the results.

    Attributes:
        host: The address to listen on. One that is not loopback needs `token` or `no_auth`.
        port: The TCP port, or 0 for any free one.
        token: The API token that clients must send.
        no_auth: Allow any `host` without a token.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        workers: The number of CPU cores to use. By default, all.
        max_body_mb: The maximum size of a request body, in units of 10^6 bytes.
        max_megapixels: The maximum size of an image, summed over its pages.
        max_queue_size: The maximum number of requests that wait for a worker.
        max_connections: Above this, the connection that has waited longest for its client closes.
        max_batch_size: The maximum number of images in one GPU batch.
        max_batch_delay_ms: How long an idle GPU waits for a batch to fill.
        client_timeout: Seconds for a client to send the headers or the body, or read the response.

    Raises:
        LpdError: A value is out of range, or `host` is not loopback and has no authentication.
    """

    host: str = "127.0.0.1"
    port: int = 8080
    token: str | None = field(default=None, repr=False)
    no_auth: bool = False
    device: str = "auto"
    workers: int | None = None
    max_body_mb: float = 32
    max_megapixels: float = 70
    max_queue_size: int = 64
    max_connections: int = 512
    max_batch_size: int = 16
    max_batch_delay_ms: float = 0
    client_timeout: float = 30

    def __post_init__(self) -> None:
        for name, (low, high) in _VALID_RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise LpdError(
                    f"--{name.replace('_', '-')} must be in [{low}, {high}], got {value}"
                )
        if self.token is None:
            if not (self.no_auth or _is_loopback(self.host)):
                raise LpdError(
                    f"--host {self.host} is reachable from other machines: set GPU_LPD_TOKEN or "
                    "--token, or pass --no-auth for clients that cannot send a token"
                )
        elif self.no_auth:
            raise LpdError("--no-auth conflicts with --token and GPU_LPD_TOKEN: set only one")
        elif not re.fullmatch(r"[!-~]+", self.token):
            raise LpdError("--token must be one or more printable ASCII characters, with no space")

    @property
    def max_body_bytes(self) -> int:
        return round(self.max_body_mb * 1e6)

    @property
    def max_buffered_bytes(self) -> int:
        """The limit on all request bodies in memory, and separately on all unsent responses."""
        return _MAX_BUFFERED_BODIES * self.max_body_bytes


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
