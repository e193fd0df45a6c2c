from volgrid_kernels.jit import kernel


def test_a_kernel_runs_where_numba_has_nowhere_to_cache_it():
    """numba finds no place for a function without a file, just as when no folder can be written to."""

    def double(value):
        return 2 * value

    double.__code__ = double.__code__.replace(co_filename="/no/such/file.py")
    assert kernel(double)(4) == 8
