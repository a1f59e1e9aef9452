"""SciPy sparse rows on the CPU. They are never made dense."""
