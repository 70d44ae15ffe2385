"""Questions for the real CuPy or its stand-in. Each runs in a process of its own, without a GPU."""

import ast
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

from tests.cuda import gpu

PACKAGE = Path(__file__).parents[2] / "snimpi"
MODULES = ["cupy", "cupy.cuda", *(f"cupy.cuda.{name}" for name in ("runtime", "cublas", "nccl"))]


def compile_kernels(architecture):
    """The kernels that NVRTC made of each file, with the options that CuPy adds to ours."""
    from cupy.cuda import nvrtc

    from snimpi.backends.cuda.kernels import OPTIONS, source

    made = {}
    for path in sorted(PACKAGE.rglob("*.cu")):
        text = source(path).encode("ascii").decode()  # CuPy saves it in the locale's encoding
        program = nvrtc.createProgram(text, path.name, [], [])
        added = ["-ftz=true", "--device-as-default-execution-space", f"-arch={architecture}"]
        try:
            nvrtc.compileProgram(program, [*OPTIONS, *added])
        except nvrtc.NVRTCError:
            sys.exit(nvrtc.getProgramLog(program))
        assert nvrtc.getCUBIN(program)
        ptx = nvrtc.getPTX(program).decode()
        made[str(path.relative_to(PACKAGE))] = {
            "declared": re.findall(r"^KERNEL (\w+)", text, re.MULTILINE),
            "compiled": re.findall(r"\.entry (\w+)", ptx),
            "instructions": sorted(set(re.findall(r"^\s*(?:@!?%p\d+ )?([a-z][\w.]+)", ptx, re.M))),
            "log": nvrtc.getProgramLog(program).strip(),
        }
    return made


def stand_in_interface():
    """Every public name of the stand-in that stands for one of CuPy's, with its description."""
    gpu.install()
    found = {"cupy.cuda:memory.OutOfMemoryError": None}
    for module in map(importlib.import_module, MODULES):
        exported = getattr(module, "__all__", None)
        for name in exported or _defined_in(module):
            value = getattr(module, name)
            if not name.startswith("_") and not inspect.ismodule(value):
                found[f"{module.__name__}:{name}"] = _describe(value)
            for member in vars(value) if inspect.isclass(value) else ():
                if not member.startswith("_") or member in ("__call__", "__enter__"):
                    found[f"{module.__name__}:{name}.{member}"] = _describe(getattr(value, member))
    del found["cupy:RawKernel"]  # snimpi gets its kernels from a RawModule
    return found


def real_interface(*names):
    found = {}
    for name in names:
        home, path = name.split(":")
        value = importlib.import_module("cupy.cuda.nccl" if home.endswith("nccl") else "cupy")
        for part in [*([] if home.endswith("nccl") else home.split(".")[1:]), *path.split(".")]:
            value = getattr(value, part)
        found[name] = _describe(value)
    return found | {"version": sys.modules["cupy"].__version__}


def _defined_in(module):
    tree = ast.parse(inspect.getsource(module))
    definitions = [getattr(node, "name", None) for node in tree.body]
    assigned = [node.targets[0] for node in tree.body if isinstance(node, ast.Assign)]
    names = [each.id for node in assigned for each in ast.walk(node) if isinstance(each, ast.Name)]
    return list(filter(None, definitions + names))


def _describe(value):
    """A constant's value, or a callable's parameters with `=` after those that are optional."""
    if isinstance(value, int):
        return value
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return None
    heading = (value.__doc__ or "").strip().partition("\n")[0]  # where Cython puts the signature
    if match := re.match(r"[\w.]+\((.*)\)( -> .*)?$", heading):
        text = match[1]
    else:
        text = str(inspect.signature(value))[1:-1]
    parts = [part.partition("=") for part in re.sub(r"\(\)", "", text).split(", ") if part]
    names = [left.split(":")[0].split()[-1] + sign for left, sign, _ in parts]
    return [name for name in names if name not in ("self", "*", "\\*", "/", "**kwargs")]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
