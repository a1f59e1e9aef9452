"""CuPy passes whatever it is given. Here a launch must match the kernel's declaration."""

import re
from functools import cache

import numpy as np

from gpukmeans.backends.cuda.gpu import source_text
from tests.cuda.rig.device_array import DeviceArray

_POINTEES = {
    "bool": "bool",
    "u8": "uint8",
    "u16": "uint16",
    "int": "int32",
    "u32": "uint32",
    "i64": "int64",
    "u64": "uint64",
    "float": "float32",
    "double": "float64",
}
_DECLARATION = re.compile(r"(?:const )?(\w+\*?) (\w+)")


def check(kernel, args):
    parameters = _parameters(kernel.file, kernel.name)
    assert len(args) == len(parameters), f"{kernel.name} takes {parameters}"
    for (kind, name), value in zip(parameters, args, strict=True):
        _check_value(kernel, kind, name, value)


def _check_value(kernel, kind, name, value):
    if kind == "i64":
        right = isinstance(value, int | np.integer)
    elif kind in ("double", "Single"):
        right = isinstance(value, float if kind == "double" else np.float32)
    elif kind.endswith("*"):
        right = value is None or isinstance(value, DeviceArray)
        right = right and (value is None or kind == "void*" or value.dtype == _POINTEES[kind[:-1]])
    else:
        fields = _fields(kernel.file, kind)
        right = getattr(value, "_fields", None) == tuple(field for _, field in fields)
        for (field_kind, field), item in zip(fields, value if right else (), strict=False):
            _check_value(kernel, field_kind, field, item)
    if not right:
        raise TypeError(f"{kernel.name} takes `{kind} {name}`, not {value!r}")


@cache
def _parameters(file, name):
    found = re.search(rf"^KERNEL\([^)]*\)\s{name}\((.*?)\)", source_text(file), re.M | re.S)
    return _DECLARATION.findall(found[1])


@cache
def _fields(file, struct):
    found = re.search(rf"^struct {struct} {{(.*?)^}};", source_text(file), re.M | re.S)
    if not found:
        raise TypeError(f"{struct} is not a type that a kernel may take")
    return re.findall(rf"^  {_DECLARATION.pattern};", found[1], re.M)
