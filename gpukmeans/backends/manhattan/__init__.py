"""Blocks that measure Manhattan distance, on top of any backend's own."""
