"""The fixed-point parameterization of a plate's quadrilateral, shared by both backends.

`quad_params` is (cx, cy, ux, uy, vx, vy, wx, wy) in 1/256 px. The plate point (s, t), from (-1, -1)
at the upright plate's top left to (1, 1) at its bottom right, maps to c + s·u + t·v + s·t·w. Here c
is the center, the half-axes u and v point to the midpoints of the right and bottom sides, and the
taper w is 0 for a parallelogram.
"""

import numpy as np

QUAD_FRACTION_BITS = 8
QUAD_PARAM_COUNT = 8
HALF_PIXEL = 1 << (QUAD_FRACTION_BITS - 1)

RECIPROCAL_BITS = 16
"""Half-axes are converted to sample steps by multiplying with a reciprocal in 1/65536."""
POSITION_FRACTION_BITS = 12
"""A patch's sample positions accumulate in 1/4096 px."""
SAMPLE_FRACTION_BITS = 5
"""Sample positions are truncated to the 1/32 px of OpenCV's integer remap."""
MAX_SAMPLE_STEP = 1 << 22
"""The maximum step between samples, in 1/4096 px. It keeps every position within 32 bits."""

DETECTION_DTYPE = np.dtype(
    [("xyxy", np.int32, 4), ("score", np.int32), ("quad_params", np.int32, QUAD_PARAM_COUNT)]
)
"""A backend's detection. `xyxy` is the box's left, top, right and bottom in pixels."""

CORNER_COEFFICIENTS = np.array([[1, -1, -1, 1], [1, 1, -1, -1], [1, 1, 1, 1], [1, -1, 1, -1]])
"""Each corner as a linear combination of c, u, v and w, clockwise from the plate's top left."""


def compute_corners(quad_params: np.ndarray) -> np.ndarray:
    """Return the (n, 4, 2) corners of (n, 8) `quad_params`, in the same unit."""
    return CORNER_COEFFICIENTS @ quad_params.reshape(-1, 4, 2)
