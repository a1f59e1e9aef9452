"""The kernels under the sanitizers, and planted faults that prove the rig would notice.

Both run in child processes: sanitizers must be preloaded, and a faulty kernel may crash.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpukmeans.backends import cuda
from tests.cuda.rig import build

pytestmark = pytest.mark.emulated

ROOT = Path(__file__).parents[2]
SOURCES = Path(cuda.__file__).parent
BARRIER = re.compile(r"__sync(threads|warp)\(\);")

# For each file with barriers, a check in tests/cuda/checks.py that runs it.
WITH_BARRIERS = {
    "descent.cu": "descent",
    "pairs.cu": "pairs",
    "sampling.cu": "sampling",
    "neighbours.cu": "neighbours",
    "phases.cuh": "descent",
    "shortlists.cuh": "descent",
    "narrow.cu": "narrow3",
    "relabel.cuh": "narrow3",
    "seeding.cu": "seeding",
    "reduce.cuh": "update",
    "tensor.cu": "tensor",
    "tiled.cu": "tiled",
    "update.cu": "narrow3",
    "ward.cu": "ward",
}

# name: (file, text, replacement, check, sanitizer, and the symptom if not the usual one)
FAULTS = {
    "a tie goes to the highest index": (
        *("search.cuh", "centre < index", "centre > index"),
        *("narrow3", ""),
    ),
    "the deciding distance is fused": (
        *("search.cuh", "__dadd_rn(total, __dmul_rn(difference, difference))"),
        *("fma(difference, difference, total)", "summation_order in narrow16", ""),
    ),
    "float32 is trusted": (
        *("search.cuh", "top.best + (centres.widths[top.index] + slack)", "top.best"),
        *("near_ties in narrow3", ""),
    ),
    "a pulled centre keeps its ceiling": (
        *("search.cuh", "pulled ? infinity() : ", ""),
        *("distant_centres in narrow3", ""),
    ),
    "the rows' rounding is ignored": (
        *("halves.cu", "sqrtf(residual) * (1 / RESIDUAL)", "0.f"),
        *("rounded_rows in tensor", ""),
    ),
    "the centres' rounding is ignored": (
        *("halves.cu", "RESIDUAL * length + lost +", "RESIDUAL * length +"),
        *("rounded_centres in tensor", ""),
    ),
    "the tensor cores' truncation is ignored": (
        *("halves.cu", "error = halves.error", "error = 24 * 0x1p-23"),
        *("truncation", ""),
    ),
    "tied lines and columns are taken to meet": (
        *(
            "tensor.cu",
            "known ? lines.index + across.index : UNKNOWN",
            "lines.index + across.index",
        ),
        *("crossed_ties in tensor", ""),
    ),
    "blocks that share a row disagree on their centres' numbers": (
        *("tiled.cu", "nearest.index += part.first_centre", "nearest.index"),
        *("tiled", ""),
    ),
    "the next centres are not awaited": ("tiled.cu", "await_copies<0>();", "", "tiled", ""),
    "a copy is not awaited": (
        *("tensor.cu", "await_copies<STAGES - 2>", "await_copies<STAGES - 1>"),
        *("tensor", ""),
    ),
    # These two must end in a wrong result. The sanitizer would stop at a stray address.
    "the tensor cores propose no centre": (
        *("tensor.cu", "stride + row] = all.index", "stride + row] = all.index + 1000"),
        *("tensor", "address", "WRONG"),
    ),
    "the tensor cores list every centre": (
        *("tensor.cu", "centre_offset(__ffs(found) - 1)", "centre_offset(__ffs(found) - 1) + 63"),
        *("tensor", "address", "WRONG"),
    ),
    "a phase starts before the last is done": (
        *("phases.cuh", "peek(&counters.done) >= ticket - task", "true"),
        *("descent", ""),
    ),
    "a phase's results are not fenced": (
        "phases.cuh",
        "__threadfence();",
        ";",
        "descent",
        "thread",
    ),
    "a barrier that only some threads reach": (
        *("seeding.cu", "    __syncthreads();\n  }", "    if (threadIdx.x) __syncthreads();\n  }"),
        *("seeding", ""),
    ),
    "a read past the last row": (
        *("seeding.cu", "read = lesser(row, stop - 1)", "read = row"),
        *("seeding", "address"),
    ),
    "an addition between blocks is not atomic": (
        *("measure.cu", "atomicMax(found + i, largest)", "found[i] = greater(found[i], largest)"),
        *("measure", "thread"),
    ),
    "partial sums are not fenced": ("reduce.cuh", "__threadfence();", "", "update", "thread"),
}
SYMPTOMS = {"": "WRONG", "address": "AddressSanitizer", "thread": "ThreadSanitizer: data race"}


def run_python(*args, sanitizer=""):
    if reason := build.unavailable_reason():
        pytest.skip(reason)
    environment = build.environment(sanitizer) if sanitizer else None
    options = {"cwd": ROOT, "env": environment, "text": True, "capture_output": True}
    if sanitizer and (
        not environment or subprocess.run([sys.executable, "-c", ""], **options).returncode
    ):
        pytest.skip(f"the {sanitizer} sanitizer is missing, or does not start on this system")
    return subprocess.run([sys.executable, *args], timeout=600, **options)


def run_edited(folder, file, edit, check, sanitizer=""):
    for path in SOURCES.glob("*.cu*"):
        shutil.copy(path, folder)
    text = (folder / file).read_text()
    assert edit(text) != text, "the fault no longer applies"
    (folder / file).write_text(edit(text))
    return run_python("-m", "tests.cuda.checks", folder, check, sanitizer=sanitizer)


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_kernels_are_clean_under(sanitizer):
    files = "tests/backends/test_contract.py", "tests/cuda/test_searches.py"
    files += "tests/backends/test_shortlists.py", "tests/cuda/test_manhattan.py"
    # Races do not depend on the dtype, and the "direct" cases are the CPU's alone.
    chosen = "not direct-" + " and not (uint8 or float16 or discrete)" * (sanitizer == "thread")
    options = "-xq", "-m", "emulated", "-k", chosen, "--capture=no", "-p", "no:cacheprovider"
    done = run_python("-m", "pytest", *options, *files, sanitizer=sanitizer)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[:6000]
    assert "skipped" not in done.stdout


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_colour_kernels_are_clean_under(sanitizer):
    done = run_python("-m", "tests.cuda.checks", SOURCES, "color", sanitizer=sanitizer)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr[:6000]


def test_the_checks_pass_without_a_fault():
    checks = {*WITH_BARRIERS.values(), *(fault[3] for fault in FAULTS.values())}
    done = run_python("-m", "tests.cuda.checks", SOURCES, *checks)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_every_file_with_barriers_is_listed():
    found = {path.name for path in SOURCES.glob("*.cu*") if BARRIER.search(path.read_text())}
    assert found == set(WITH_BARRIERS)


@pytest.mark.parametrize(("file", "check"), WITH_BARRIERS.items())
def test_removing_barriers_is_noticed(tmp_path, file, check):
    # Some barriers only order a warp's memory, which the emulated shuffles do anyway.
    sanitizer = "thread" if file == "neighbours.cu" else ""
    done = run_edited(tmp_path, file, lambda text: BARRIER.sub(";", text), check, sanitizer)
    crashed = done.returncode < 0
    assert crashed or SYMPTOMS[sanitizer] in done.stdout + done.stderr, done.stderr


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_noticed(tmp_path, name):
    file, text, replacement, check, sanitizer, *symptom = FAULTS[name]
    done = run_edited(tmp_path, file, lambda old: old.replace(text, replacement), check, sanitizer)
    assert (*symptom, SYMPTOMS[sanitizer])[0] in done.stdout + done.stderr, done.stderr
