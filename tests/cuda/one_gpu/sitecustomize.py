"""In every process of a rehearsal of `make gpu-check`, the stand-in's node has a single GPU."""

from cupy import _machine

del _machine.gpus[1:]
