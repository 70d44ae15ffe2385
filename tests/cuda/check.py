"""`make gpu-check`: build in place, run the tests and benchmarks on a GPU, and write one file.

It installs nothing. A step that fails or runs out of time is recorded, and the others still run.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.launch import ROOT, environment

SECONDS = 465  # after the build
TAIL_LINES = 80
PYTEST = [sys.executable, "-m", "pytest", "-q", "-rs", "--tb=short", "-o", "addopts="]
BENCHMARK = [sys.executable, "-m", "benchmarks.gpu"]
KERNEL_TESTS = ["tests/cuda/test_operations.py", "tests/cuda/test_device_predictor.py"]
PROBE = "import cupy; cupy.show_config(); assert cupy.cuda.runtime.getDeviceCount()"
TORCH_PROBE = "import torch, torch_geometric; assert torch.cuda.is_available()"


class Step:
    """A command that runs from now until `finish`."""

    def __init__(self, name, command):
        self.name, self._began = name, time.monotonic()
        self._output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        print(f"{name} ...", flush=True)
        self._process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=environment(SNIMPI_TEST_GPU="1"),
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def finish(self, deadline):
        """Whether it passed, and its section of the results."""
        try:
            status = self._process.wait(max(0, deadline - time.monotonic()))
            verdict = f"failed with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGTERM)  # mpirun passes this on to its ranks
            verdict = "ran out of time"
        self._output.seek(0)
        tail = "".join(self._output.readlines()[-TAIL_LINES:])
        heading = f"{self.name}: {verdict} (within {time.monotonic() - self._began:.0f} s)"
        print(heading, flush=True)
        return verdict == "passed", f"## {heading}\n\n```\n{tail}```\n"


def steps(benchmark_flags):
    build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace", "-j", "8"]
    for name, command in [("GPU", [sys.executable, "-c", PROBE]), ("Build", build)]:
        yield (result := Step(name, command).finish(time.monotonic() + 600))
        if not result[0]:
            return
    deadline = time.monotonic() + SECONDS
    has_torch, section = Step("torch", [sys.executable, "-c", TORCH_PROBE]).finish(deadline)
    if not has_torch:
        yield True, f"## PyTorch: not run, since it needs PyG and a torch with CUDA\n\n#{section}"
    together = [
        Step("Tests", [*PYTEST, "tests/cuda"]),
        *([Step("PyTorch", [*PYTEST, "tests/pytorch/test_front_end.py"])] if has_torch else []),
        Step("Graphs", [*BENCHMARK, "--prepare", *benchmark_flags]),
    ]
    if sanitizer := shutil.which("compute-sanitizer"):
        # CuPy's own probing of the driver would count as errors.
        memcheck = [sanitizer, "--error-exitcode=1", "--report-api-errors=no"]
        together.append(Step("compute-sanitizer", [*memcheck, *PYTEST, *KERNEL_TESTS]))
    else:
        yield True, "## compute-sanitizer: not run, since it is not on the PATH\n"
    for step in together:
        yield step.finish(deadline - SECONDS / 2)
    yield Step("Benchmarks", [*BENCHMARK, *benchmark_flags]).finish(deadline)


def main():
    results = Path(os.environ.get("OUT", ROOT / "build"), "gpu-check.md")
    results.parent.mkdir(parents=True, exist_ok=True)
    sections, all_passed = ["# GPU check\n"], True
    for passed, section in steps(sys.argv[1:]):
        all_passed &= passed
        sections.append(section)
        results.write_text("\n".join(sections))
    print(f"{'Passed' if all_passed else 'Failed'}: see {results}")
    return not all_passed


if __name__ == "__main__":
    sys.exit(main())
