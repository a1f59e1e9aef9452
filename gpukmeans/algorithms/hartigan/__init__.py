"""Hartigan's method, on the host: move one row at a time, allowing for how both means then move.

It escapes optima that hold Lloyd's. `moves` has the rule. The others apply it to three layouts:
`search` to a few narrow rows at once, `settling` to dense rows where they lie, and `wide` to sparse
rows. Importing any of them imports Numba.
"""
