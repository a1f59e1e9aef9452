"""The scikit-learn classes: parameters and attributes, no algorithm."""
