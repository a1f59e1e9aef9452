"""The algorithms, each written once for every backend and source. `fit` puts them together."""
