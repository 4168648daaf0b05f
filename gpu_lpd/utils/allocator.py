"""Tuning of glibc's memory allocator."""

import numpy as np

_MMAP_THRESHOLD_BYTES = 30 << 20  # glibc does not raise the threshold above 32 MiB


def raise_mmap_threshold() -> None:
    """Allocate and free a large block, after which glibc retains smaller blocks for reuse.

    Otherwise it unmaps each freed array, and page faults take a quarter of the run time.
    """
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)
