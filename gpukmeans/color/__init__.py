"""Colour quantization. `quantize.py` shows the whole pipeline."""
