"""Parsing JSON from users' files, and validating its fields."""

import json
import math
import reprlib
from collections.abc import Mapping
from typing import Any

from gpu_lpd.errors import RecordError


def parse_json(document: str | bytes) -> Any:
    """Parse as `json.loads` does, but raise `ValueError` for nesting past the recursion limit."""
    try:
        return json.loads(document)
    except RecursionError:
        raise ValueError("arrays or objects are nested too deeply") from None


def is_finite_number(value: Any) -> bool:
    """Return whether `value` is an int or a finite float. Booleans are not numbers."""
    return type(value) is int or (isinstance(value, float) and math.isfinite(value))


def get_number(fields: Mapping[str, Any], key: str) -> float | None:
    """Return `fields[key]` if it is a finite number, and otherwise None."""
    value = fields.get(key)
    return value if is_finite_number(value) else None


def get_integer(fields: Mapping[str, Any], key: str, *, minimum: int = 0) -> int | None:
    """Return `fields[key]` as an int, or None if it is absent or null.

    Raises:
        RecordError: The value is not an integer of at least `minimum`.
    """
    if (value := fields.get(key)) is None:
        return None
    if not (is_finite_number(value) and value >= minimum and value == int(value)):
        raise RecordError(f'"{key}" must be an integer >= {minimum}, got {reprlib.repr(value)}')
    return int(value)
