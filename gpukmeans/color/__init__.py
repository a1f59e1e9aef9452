"""Colour quantization. `quantizer.py` shows the whole pipeline."""
