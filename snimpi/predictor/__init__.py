"""The client of the forecasters, wherever they run."""

import dataclasses
import os
from typing import TYPE_CHECKING

from snimpi.backends.base import Backend
from snimpi.errors import InputError
from snimpi.options import Options, option
from snimpi.predictor.base import Predictor
from snimpi.predictor.daemon import open_daemon
from snimpi.predictor.doca import open_doca
from snimpi.predictor.pipeline import Pipeline
from snimpi.predictor.site import HostSite

if TYPE_CHECKING:  # importing it starts MPI
    from snimpi.transport.communicator import Communicator


PLACEMENTS = ("host", "device", "daemon", "doca")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictorOptions(Options):
    predictor: str = option(
        "auto", "where the forecasters run; auto is beside the model", words=("auto", *PLACEMENTS)
    )
    dpu_address: str | None = option(
        None,
        "PCI addresses of a node's DPUs, shared out in order among its ranks (default: the first)",
        metavar="PCI[,PCI...]",
    )
    predictor_timeout: float = option(
        30.0, "seconds that the daemon may take to answer before it is given up", above=0, most=1e6
    )


def open_predictor(options: PredictorOptions, backend: Backend, comm: "Communicator") -> Predictor:
    """Start or reach this rank's predictor. All ranks call this together."""
    placement = options.predictor
    if placement == "auto":
        placement = "device" if backend.name == "cuda" else "host"
    if options.dpu_address is not None and placement != "doca":
        raise InputError("--dpu-address needs --predictor doca. Add the one or drop the other.")
    if placement == "daemon":
        return open_daemon(options.predictor_timeout, backend, comm)
    if placement == "doca":
        return open_doca(options.dpu_address, options.predictor_timeout, backend, comm)
    if placement == "host":
        cores = len(os.sched_getaffinity(0)) // comm.node_size
        return Pipeline("host", HostSite(threads=max(1, cores // 4)), backend)
    if backend.name != "cuda":
        raise InputError(
            "--predictor device needs the model on a GPU, but it runs on CPUs.\n"
            "Use --predictor host, or --device cuda."
        )
    from snimpi.predictor.device import DevicePredictor

    return DevicePredictor(backend)
