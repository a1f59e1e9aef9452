"""The CUDA backend, and the rig that tests it without a GPU."""
