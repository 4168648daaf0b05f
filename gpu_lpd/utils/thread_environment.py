"""Environment variables that limit BLAS to one thread. They must be set before NumPy loads."""

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)
"""Without these, each BLAS library starts one busy-waiting thread per core."""
