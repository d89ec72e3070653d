"""numba kernels: their decorators, intrinsics, disk cache and random numbers."""
