"""Checks of model fields. Each raises a `ModelError` that names the field and its value."""

import math
from typing import Any

import numpy as np

from gpu_lpd.errors import ModelError
from gpu_lpd.modeling.fixed_point import are_sums_exact

_NUMBER_TYPES = int, float, np.integer, np.floating


def check_range(name: str, value: Any, minimum: float, maximum: float = math.inf) -> None:
    """Check that `value` is a number in [`minimum`, `maximum`]."""
    if not isinstance(value, _NUMBER_TYPES):
        raise ModelError(f"{name} must be a number, got {value!r}")
    if not minimum <= value <= maximum:
        valid_range = f">= {minimum}" if maximum == math.inf else f"in [{minimum}, {maximum}]"
        raise ModelError(f"{name} must be {valid_range}, got {value}")


def check_integer(
    name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf
) -> None:
    """Check that `value` is a Python int in [`minimum`, `maximum`]."""
    if not isinstance(value, int):
        raise ModelError(f"{name} must be an int, got {value!r}")
    check_range(name, value, minimum, maximum)


def check_length(name: str, values: tuple[Any, ...], length: int) -> None:
    """Check that `values` has `length` items."""
    if len(values) != length:
        raise ModelError(f"{name} must have {length} values, got {values}")


def check_array(name: str, array: np.ndarray, dtype: type, shape: tuple[int | None, ...]) -> None:
    """Check the dtype and shape of `array`. None in `shape` matches any size."""
    if array.dtype != dtype:
        raise ModelError(f"{name} must have dtype {np.dtype(dtype)}, got {array.dtype}")
    if array.shape == shape:
        return
    if array.ndim != len(shape) or any(
        expected not in (None, size) for expected, size in zip(shape, array.shape, strict=True)
    ):
        expected_shape = str(shape).replace("None", "*")
        raise ModelError(f"{name} must have shape {expected_shape}, got {array.shape}")


def check_exact_sums(name: str, weights: np.ndarray, biases: np.ndarray) -> None:
    """Check that (inputs, outputs) `weights` and their `biases` give exact sums in float32."""
    if not are_sums_exact(weights, biases):
        raise ModelError(
            f"{name} are too large: 255 * sum(|weights|) + |bias| must be < 2^24 for every output"
        )
