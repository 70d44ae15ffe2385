"""A host and its DPUs, played by processes over the DOCA stand-in."""

import contextlib
import ctypes
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from snimpi import _core
from tests.predictor.support import eventually

ADDRESSES = ["3b:00.0", "d8:00.0"]


@dataclass
class Dpu:
    process: subprocess.Popen
    log_file: Path
    last_words: str = ""  # the whole log, once it has exited

    @property
    def log(self):
        return self.log_file.read_text()


@dataclass
class Rig:
    stand_in: Path
    daemon: Path
    binding: Path
    folder: Path
    fabric: str

    def become_host(self, vanishing="noticed"):
        """Give this process DOCA. A broken rule aborts it, so it must not be pytest's."""
        os.environ["STAND_IN_FABRIC"] = self.fabric
        os.environ["STAND_IN_VANISHING"] = vanishing
        _core.__path__.insert(0, str(self.binding))
        library = ctypes.CDLL(str(self.stand_in / "libdoca_stand_in.so"))
        library.stand_in_calls.restype = ctypes.c_char_p
        return library

    @contextlib.contextmanager
    def dpu(self, *flags, address=ADDRESSES[0], statuses=(0,), program=None, **settings):
        """Run the sanitized daemon. A leak, a broken rule or a memory error changes its status."""
        settings = {"role": "dpu", "fabric": self.fabric, "dma_bytes": 3000} | settings
        env = {f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
        env |= {"ASAN_OPTIONS": "exitcode=87", "UBSAN_OPTIONS": "exitcode=87"}
        env |= {"OMP_WAIT_POLICY": "passive"}
        command = [program or self.daemon, "--device=03:00.0", f"--representor={address}"]
        command += ["--threads=2"]
        with tempfile.NamedTemporaryFile(dir=self.folder) as log:
            process = subprocess.Popen([*command, *flags], env=env, stderr=log)
            dpu = Dpu(process, Path(log.name))
            try:
                eventually(lambda: "serving" in dpu.log or process.poll() is not None)
                yield dpu
                process.terminate()
                assert process.wait(60) in statuses, dpu.log
                dpu.last_words = dpu.log
            finally:
                process.kill()
                process.wait()
