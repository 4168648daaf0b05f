"""Workload sizes. A dry run executes every line of the benchmark once, on small images."""

import os
from typing import TypeVar

IS_DRY_RUN = bool(os.environ.get("GPU_LPD_DRY_RUN"))

_Value = TypeVar("_Value")


def select_for_run(full_value: _Value, dry_run_value: _Value) -> _Value:
    return dry_run_value if IS_DRY_RUN else full_value


def scale_size(width: int, height: int) -> tuple[int, int]:
    return select_for_run((width, height), (120 + width // 64, 60 + height // 64))
