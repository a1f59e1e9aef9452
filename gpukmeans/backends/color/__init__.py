"""The seam for colour quantization: its protocol, and the generic code behind it."""
