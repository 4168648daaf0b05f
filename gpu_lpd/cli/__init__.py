"""The command-line interface. It parses arguments and prints results; `gpu_lpd.jobs` runs the jobs.

Commands import their dependencies inside their bodies, so that `--help` does not load them.
"""

import gc
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

from gpu_lpd.errors import LpdError
from gpu_lpd.utils.thread_environment import SINGLE_THREAD_ENVIRONMENT

_HELP_OPTIONS = ["-h", "--help"]
_COMPLETION_VARIABLE = "_GPU_LPD_COMPLETE"
_PATH_METAVAR = re.compile("FILE|PATH|DATASET|MASK")
# These options do not affect results, so a later value may override one set by a shell alias.
_OVERRIDABLE_OPTIONS = ("device", "workers")
_COMMAND_MODULES = {
    "detect": "detect",
    "redact": "redact",
    "serve": "serve",
    "train": "train",
    "eval": "evaluate",
    "tune": "tune",
    "info": "info",
}


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMAND_MODULES:
            return None
        command = import_module(f"{__name__}.{_COMMAND_MODULES[cmd_name]}").command
        if ctx.resilient_parsing:
            _enable_path_completion(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command is not None and not ctx.resilient_parsing:
            _reject_repeated_options(command, arguments)
        return name, command, arguments


def _reject_repeated_options(command: click.Command, arguments: list[str]) -> None:
    """Raise if a single-valued option is repeated: Click would silently keep the last value."""
    parser = command.make_parser(click.Context(command, resilient_parsing=True))
    _, _, parameters = parser.parse_args(list(arguments))
    for option, count in Counter(parameters).items():
        is_single = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
        if count > 1 and is_single and option.name not in _OVERRIDABLE_OPTIONS:
            raise click.UsageError(
                f"{option.opts[-1]} takes one value, but was given {count} times"
            )


def _enable_path_completion(command: click.Command) -> None:
    """Click completes file names only for `click.Path`, and these parameters are plain strings."""
    for parameter in command.params:
        if _PATH_METAVAR.search(parameter.metavar or ""):
            parameter.type = click.Path()


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": _HELP_OPTIONS})
@click.version_option(package_name="gpu-lpd", message="gpu-lpd %(version)s")
def cli_group() -> None:
    """Detect, read and redact license plates in images and video, on a CUDA GPU or the CPU."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command line and exit.

    Args:
        arguments: The arguments after the program name. Defaults to `sys.argv[1:]`.

    Raises:
        SystemExit: Always. The code is 0 on success, 1 if an input failed, 2 for a usage or
            configuration error, and 128 + N after signal N.
    """
    if instruction := os.environ.get(_COMPLETION_VARIABLE):
        from click.shell_completion import shell_complete

        sys.exit(shell_complete(cli_group, {}, "gpu-lpd", _COMPLETION_VARIABLE, instruction))
    warnings.filterwarnings("ignore", module="PIL")  # metadata warnings that name no file
    argv = list(sys.argv[1:] if arguments is None else arguments)
    if (
        arguments is None
        and argv[:1] in (["detect"], ["redact"])
        and not {*_HELP_OPTIONS} & {*argv}
    ):
        _preload_pipeline()
    try:
        with cli_group.make_context("gpu-lpd", argv) as context:
            cli_group.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as exit_request:
        sys.exit(exit_request.exit_code)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _exit_with_error(error.format_message(), argv)
    except LpdError as error:
        _exit_with_error(str(error), argv)
    except BrokenPipeError:  # the consumer, such as `head`, closed the pipe
        _discard_stdout()
    except OSError as error:
        _discard_stdout()
        _exit_with_error(
            f"{error.filename or 'cannot write the output'}: {error.strerror or error}", argv
        )
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)


def _preload_pipeline() -> None:
    """Import the batch pipeline with start-up optimizations that modify process-wide state."""
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    gc.disable()  # modules are never freed, so each collection would traverse them needlessly
    import_module("gpu_lpd.jobs.batch")
    gc.freeze()
    gc.enable()


def _exit_with_error(message: str, arguments: Sequence[str]) -> NoReturn:
    from gpu_lpd.media.video.urls import sanitize_message

    message = sanitize_message(message, arguments)
    click.echo(f"gpu-lpd: {' '.join(message.split())}", err=True)
    sys.exit(2)


def _discard_stdout() -> None:
    """Redirect a broken stdout to the null device, so that the flush at exit does not fail."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
