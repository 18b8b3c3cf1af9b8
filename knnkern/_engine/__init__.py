"""Planning, threads and the drivers of the compiled kernels."""
