"""`gpu-lpd serve`."""

from typing import Any

import click

from gpu_lpd.cli import options


def _add_environment_variables(command: click.Command) -> click.Command:
    """Let each option, such as `--max-body-mb`, come from a variable: `GPU_LPD_MAX_BODY_MB`."""
    for option in command.params:
        option.envvar = "GPU_LPD_" + option.opts[-1].removeprefix("--").replace("-", "_").upper()
    return command


@_add_environment_variables
@click.command("serve", short_help="Serve detection, reading and redaction over HTTP.")
@click.option("--host", metavar="ADDRESS", help="The address to listen on; 127.0.0.1 by default.")
@click.option("--port", type=int, metavar="N", help="8080 by default; 0 for any free port.")
@click.option(
    "--token",
    metavar="KEY",
    help="Require this API token. Prefer GPU_LPD_TOKEN, which process listings do not show.",
)
@click.option(
    "--no-auth", is_flag=True, help="Allow any --host without a token, for clients that send none."
)
@options.patterns
@options.recognizer
@options.no_second_opinion
@options.model
@options.add_scan_options
@options.device
@options.workers
@click.option("--max-body-mb", type=float, metavar="MB", help="Larger bodies get 413; default 32.")
@click.option(
    "--max-megapixels", type=float, metavar="N", help="Larger images get 400; default 70."
)
@click.option(
    "--max-queue-size", type=int, metavar="N", help="Further requests get 429; default 64."
)
@click.option("--max-connections", type=int, metavar="N", help="Open connections; default 512.")
@click.option("--max-batch-size", type=int, metavar="N", help="Images per GPU batch; default 16.")
@click.option(
    "--max-batch-delay-ms",
    type=float,
    metavar="MS",
    help="How long an idle GPU waits for a batch to fill; default 0.",
)
@click.option(
    "--client-timeout",
    type=float,
    metavar="S",
    help="Seconds for a client to send a request or read a response; default 30.",
)
def command(
    patterns: tuple[str, ...],
    recognizer: str | None,
    no_second_opinion: bool,
    model: str,
    threshold: float | None,
    min_width: int | None,
    max_width: int | None,
    stride: int | None,
    region: list[tuple[int, ...] | str] | None,
    **config_options: Any,
) -> None:
    """Serve /v1/detect, /v1/redact, and the APIs of Plate Recognizer and CodeProject.AI.

    Every option can also come from an environment variable: --max-body-mb from GPU_LPD_MAX_BODY_MB.
    """
    import logging

    from gpu_lpd.reading import PlateReader
    from gpu_lpd.server import ServerConfig, serve
    from gpu_lpd.settings import Settings

    config = ServerConfig(**options.drop_unset(config_options))
    settings = Settings.of(
        model,
        threshold=threshold,
        min_width=min_width,
        max_width=max_width,
        stride=stride,
        region=region,
    )
    logging.basicConfig(format="gpu-lpd: %(message)s")
    logging.getLogger("gpu_lpd.server").setLevel(logging.INFO)
    reader = PlateReader(
        patterns=patterns, recognizer=recognizer, second_opinion=not no_second_opinion
    )
    serve(config, settings=settings, reader=reader)
