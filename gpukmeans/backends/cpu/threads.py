"""Kernels run on the threads of `gpukmeans.parallel`."""

from gpukmeans.parallel import Plan, share, thread_count

__all__ = ["Plan", "share", "thread_count"]
