# Every target sets up what it needs in .venv; the machine needs Python 3.11+, make and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
RUN := PATH="$(BIN):$$PATH"
# One more than two cores, since many tests spend their time waiting.
WORKERS ?= 3
COMPILED := setup.py pyproject.toml $(wildcard snimpi/_core/*.p[yx][xd] snimpi/_core/*/*.[ch] dpu/*.[ch])

# Packages are installed uncompiled, and each module is compiled once, on first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-openmpi lint bench gpu-check clean

demo: $(VENV)/.built
	$(RUN) mpirun -n 4 python examples/demo.py

test: $(VENV)/.test
	$(RUN) python -m pytest -n $(WORKERS) $(PYTEST_FLAGS)

# A second interpreter that sees the same packages, but Open MPI's wheel before MPICH's.
# CuPy looks for NVIDIA's libraries only in an interpreter's own packages, so its checks stay out.
test-openmpi: $(VENV)/.test $(VENV)-openmpi/.built
	$(VENV)-openmpi/bin/python -m pytest -n $(WORKERS) --ignore tests/cuda/test_real_cupy.py $(PYTEST_FLAGS)

# mypy reads torch's annotations, which come with the tests' packages.
lint: $(VENV)/.lint $(VENV)/.test
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) cython-lint snimpi/_core/*.pyx snimpi/_core/*.pxd
	$(RUN) lint-imports

bench: $(VENV)/.test
	$(RUN) python -m benchmarks $(BENCHMARKS)

# For a machine with a GPU and no network: it uses the packages there, and those in build/wheels.
gpu-check:
	$(PYTHON) -m tests.cuda.check $(CHECK_FLAGS)

clean:
	rm -rf $(VENV) $(VENV)-openmpi build snimpi.egg-info snimpi/_core/*.so snimpi/_core/snimpi-dpu

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)
	$(RUN) python -m pip install --quiet "pip>=25.1"

$(VENV)/.built: $(COMPILED) $(VENV)/pyvenv.cfg
	$(RUN) python -m pip install --quiet --no-compile --editable ".[mpich]"
	touch $@

$(VENV)-openmpi/.built: $(VENV)/pyvenv.cfg
	$(RUN) python -m venv --without-pip $(@D)
	$(RUN) python -m pip --python $(@D)/bin/python install --quiet openmpi
	echo $(BIN)/../lib/python*/site-packages > "$$(echo $(@D)/lib/python*/site-packages)/shared.pth"
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.cuda-check: $(VENV)/.%: $(VENV)/.built
	$(RUN) python -m pip install --quiet --no-compile --group $*
	touch $@
