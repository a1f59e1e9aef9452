"""What NVRTC makes of every kernel, for every generation of card. It needs no driver."""

import re
import subprocess
from functools import cache
from pathlib import Path
from unittest.mock import Mock

import pytest

from gpukmeans.backends import cuda
from gpukmeans.backends.cuda import gpu, search
from gpukmeans.backends.cuda.gpu import source_text
from gpukmeans.backends.cuda.precompile import CUPY_OPTIONS, all_kernels, precompile, units
from tests.cuda.rig import EmulatedGpu

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs the cuda-bindings package")
pathfinder = pytest.importorskip("cuda.pathfinder", reason="needs the cuda-pathfinder package")

CAPABILITIES = (75, 80, 90, 120)
UNITS = [
    pytest.param(file, options, capability, id=f"{file}{''.join(options[:1])}-sm_{capability}")
    for file, options, capability in units(CAPABILITIES)
]

# The least number of each instruction that a kernel is meant to contain.
EXPECTED = {
    "narrow": {r"LDS(\.U)?\.128": 3, r"LDG\.E\.128": 1, r"REDG?\.E\.ADD\.F64": 1, "ATOMS": 2},
    "tiled": {r"LDS(\.U)?\.128": 12, r"LDG\.E\.128": 4, r"REDG?\.E\.ADD\.F64": 1, "FFMA": 128},
    "halve_rows": {r"LDG\.E\.128": 2},
    "move_rows": {r"REDG?\.E\.ADD\.F64": 1, "ATOMS": 2},
    "propose": {r"HMMA\.16816\.F32": 64, r"LDSM\.16\.M88\.4": 16, r"LDGSTS\.E\.BYPASS\.128": 3},
    "shortlist": {r"HMMA\.16816\.F32": 64, r"LDSM\.16\.M88\.4": 16, r"LDGSTS\.E\.BYPASS\.128": 3},
}
FORBIDDEN = {
    r"ATOM\w*\.\S*CAS": "a compare-and-swap loop",
    r"\b(LDL|STL)\b": "local memory",
    r"\b(LD|ST|ATOM)\.E": "an access whose address space the compiler could not tell",
}


def call(function, *args):
    status, *results = function(*args)
    assert not status, status
    return results[0] if results else None


@cache
def supported():
    try:
        return call(nvrtc.nvrtcGetSupportedArchs)
    except Exception as error:
        pytest.skip(f"NVRTC cannot be loaded: {error}")


def compile_unit(file, options, capability):
    """The cubin and the log, with the options that CuPy adds."""
    if capability not in supported():
        pytest.skip(f"this NVRTC does not know sm_{capability}")
    program = call(nvrtc.nvrtcCreateProgram, source_text(file).encode(), file.encode(), 0, [], [])
    flags = [*options, *CUPY_OPTIONS, f"-arch=sm_{capability}", "--ptxas-options=-v"]
    [status] = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
    log = b" " * call(nvrtc.nvrtcGetProgramLogSize, program)
    call(nvrtc.nvrtcGetProgramLog, program, log)
    assert not status, log.decode()
    cubin = b" " * call(nvrtc.nvrtcGetCUBINSize, program)
    call(nvrtc.nvrtcGetCUBIN, program, cubin)
    return cubin, log.decode()


def disassemble(cubin, folder):
    """The SASS of each kernel."""
    tool = pathfinder.find_nvidia_binary_utility("nvdisasm")
    if not tool:
        pytest.skip("needs the nvidia-cuda-nvdisasm package")
    path = folder / "kernels.cubin"
    path.write_bytes(cubin)
    text = subprocess.run([tool, "-c", path], capture_output=True, text=True, check=True).stdout
    _, *parts = re.split(r"^\.text\.(\w+):$", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize(("file", "options", "capability"), UNITS)
def test_compiles_to_what_was_meant(file, options, capability, tmp_path):
    cubin, log = compile_unit(file, options, capability)
    assert not re.search(r"[1-9]\d* bytes (spill|stack)", log), log
    kernels = disassemble(cubin, tmp_path)
    assert set(kernels) == {kernel.name for kernel in all_kernels() if kernel.file == file}
    for name, sass in kernels.items():
        for pattern, what in FORBIDDEN.items():
            assert not re.search(pattern, sass), f"{name} has {what}"
        for pattern, fewest in EXPECTED.get(name, {}).items():
            assert len(re.findall(pattern, sass)) >= fewest, f"{name} lacks {pattern}"


def test_every_source_file_is_compiled():
    files = {path.name for path in Path(cuda.__file__).parent.glob("*.cu")}
    assert files == {kernel.file for kernel in all_kernels()}


@pytest.mark.gpu
def test_precompiling_writes_machine_code(monkeypatch, tmp_path):
    pytest.importorskip("cupy")
    monkeypatch.setattr(gpu, "CUBINS", tmp_path / "cubins")
    monkeypatch.setattr("gpukmeans.backends.cuda.precompile.all_kernels", lambda: {search.PREPARE})
    precompile([90, 999])
    [path] = gpu.CUBINS.iterdir()
    assert path == gpu.cubin_path(source_text(search.PREPARE.file), (), 90)
    assert "prepare_singles" in disassemble(path.read_bytes(), tmp_path)


@pytest.mark.emulated
@pytest.mark.parametrize(("capability", "given"), [(90, "path"), (86, "code")])
def test_a_card_loads_only_what_was_precompiled_for_it(monkeypatch, tmp_path, capability, given):
    monkeypatch.setattr(gpu, "CUBINS", tmp_path)
    gpu.cubin_path(source_text(search.PREPARE.file), (), 90).touch()
    card = EmulatedGpu(capability)
    card.cupy.RawModule = Mock()
    card._compile(search.PREPARE)
    assert given in card.cupy.RawModule.call_args.kwargs
