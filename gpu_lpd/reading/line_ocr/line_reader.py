"""The interface of an OCR model for single lines of text."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

LINE_HEIGHT = 48


class LineReader(Protocol):
    """Any callable with this signature."""

    def __call__(self, lines: Sequence[np.ndarray], /) -> Sequence[tuple[str, float]]:
        """Return each uint8 BGR (48, w, 3) line's text, and the probability that it is right."""
