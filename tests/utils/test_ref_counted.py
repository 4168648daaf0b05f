from threadpoolctl import threadpool_info, threadpool_limits

from gpu_lpd.utils.cpu_threads import SINGLE_BLAS_THREAD


def get_min_blas_thread_count():
    return min(info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas")


def test_ref_counted_context_restores_setting_on_last_exit():
    with threadpool_limits(2):
        before = get_min_blas_thread_count()
        with SINGLE_BLAS_THREAD:
            with SINGLE_BLAS_THREAD:
                assert get_min_blas_thread_count() == 1
            assert get_min_blas_thread_count() == 1
        assert get_min_blas_thread_count() == before
