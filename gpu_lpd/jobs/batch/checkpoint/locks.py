"""Exclusive output locks. They are OS locks, so they are released when the process exits."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from gpu_lpd.errors import LpdError
from gpu_lpd.jobs.batch.hooks import Action
from gpu_lpd.jobs.batch.inputs import Inputs
from gpu_lpd.utils.atomic_write import LOCK_SUFFIX, get_hidden_sibling_path


@contextmanager
def lock_outputs(inputs: Inputs, action: Action, files: Sequence[Path]) -> Iterator[None]:
    """Lock the output files and directories against other runs.

    A stream locks only its own name in a directory, so that several cameras can share one.

    Args:
        inputs: The job's inputs.
        action: Provides the output directories.
        files: The records file and the passage log. Pipes and devices are not locked.

    Raises:
        LpdError: Another run holds one of the locks.
        OSError: A lock file cannot be created.
    """
    names = {
        str(source.relative_path) if source.is_stream else "files" for source in inputs.sources
    }
    names = names or {"files"}
    lock_targets = {
        directory.resolve() / name: directory
        for directory in action.output_directories
        for name in names
    }
    regular_files = [file for file in files if file.is_file() or not file.exists()]
    lock_targets = {file.resolve(): file for file in regular_files} | lock_targets
    with ExitStack() as stack:
        for path, display_path in lock_targets.items():
            stack.enter_context(
                _lock_file(get_hidden_sibling_path(path, LOCK_SUFFIX), display_path)
            )
        yield


@contextmanager
def _lock_file(path: Path, display_path: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    new_directories = list(takewhile(lambda directory: not directory.exists(), path.parents))
    lock = FileLock(path, blocking=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise LpdError(
            f"another run is writing to {display_path}: wait for it, or write elsewhere"
        ) from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(display_path)) from error
    is_rejected = False
    try:
        yield
    except LpdError:
        is_rejected = True
        raise
    finally:
        with suppress(OSError):
            path.unlink()  # before the release, or it could be the next run's lock file
            for directory in new_directories if is_rejected else ():
                directory.rmdir()
        lock.release()
