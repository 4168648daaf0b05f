"""Progress bars that are shown only on a terminal, so that they do not flood a log file."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def create_progress_bar(
    items: Iterable[Any] | None, title: str | None, *, enabled: bool, **tqdm_options: Any
) -> Any:
    """Create a progress bar on stderr.

    Args:
        items: The iterable to wrap, or None for a bar that the caller updates.
        title: The label in front of the bar.
        enabled: False hides the bar even on a terminal.
        tqdm_options: Passed to `tqdm`.

    Returns:
        The `tqdm` instance.
    """
    return tqdm(items, title, disable=None if enabled else True, **tqdm_options)
