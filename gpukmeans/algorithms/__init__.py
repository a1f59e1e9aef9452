"""The algorithms, each written once for every backend and source. `fit` puts them together.

lloyd
    The one loop over all rows, with restarts as a batch axis.
objective, variants
    A variant's distance and centre update, and the one registry of variants.
start, effort, sampling, seeding
    First centres, their coresets, and the work that they get.
refinement, descent, splitting, merging
    The search for a better optimum. `batched` and `bisect` use its steps.
univariate
    The optimum for one feature.
"""
