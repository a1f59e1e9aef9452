"""scikit-learn's own checks and tests, loaded from the installed package, on our classes."""

import subprocess
import sys
from importlib import import_module

import pytest
from sklearn.utils.estimator_checks import check_estimator

import gpukmeans
from tests.family.members import MEMBERS

# scikit-learn expects these two to fail for its own k-means classes.
WEIGHTS_ARE_NOT_REPEATS = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "Seeding draws rows, so weights and repeats give different starts.",
)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cls", MEMBERS)
def test_check_estimator(cls):
    check_estimator(cls(), expected_failed_checks=WEIGHTS_ARE_NOT_REPEATS)
