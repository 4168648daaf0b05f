"""An HTTP server with our own API, and those of Plate Recognizer and CodeProject.AI.

Only `serve` imports the `serve` extra, so worker processes do not load the HTTP libraries.
"""

from gpu_lpd.errors import LpdError
from gpu_lpd.reading import PlateReader
from gpu_lpd.server.config import ServerConfig
from gpu_lpd.settings import Settings

__all__ = ["ServerConfig", "serve"]


def serve(
    config: ServerConfig | None = None,
    *,
    settings: Settings | None = None,
    reader: PlateReader | None = None,
) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the requests in flight.

    Args:
        config: The address, the token, the device and the limits.
        settings: The detector's settings. `/v1/redact` uses only their model.
        reader: Reads the plates. By default, `PlateReader()`.

    Raises:
        LpdError: The `serve` extra is missing, or the address or the device is unavailable.
    """
    try:
        from gpu_lpd.server.runner import run_server
    except ModuleNotFoundError as error:
        raise LpdError(
            f'{error.name} is missing: serve needs the serve extra: pip install ".[serve]"'
        ) from None
    run_server(config or ServerConfig(), settings or Settings.of(), reader or PlateReader())
