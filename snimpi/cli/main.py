"""The `snimpi` command: picks the subcommand and turns failures into exit statuses."""

import gc
import importlib
import logging
import sys
from pathlib import Path
from typing import NoReturn

import mpi4py

from snimpi import __version__
from snimpi.cli.flags import Parser, add_flags, config_flags
from snimpi.cli.output import guard_output, is_first_rank, require_output_written
from snimpi.disk import read_toml
from snimpi.errors import InputError, RunError, message
from snimpi.transport.launcher import peers_variable

# Each is a module of this package with `add_arguments(parser)` and `run(arguments)`, and
# perhaps `reconcile(arguments, filed, typed)` where a --config file and typed flags conflict.
# With `usable(table)` it takes only some of a --config file.
# Its `OPTIONS`, if it takes --halo, reach `run` as `arguments.options`, with the policy's settings.
COMMANDS = {
    "partition": "split a graph into parts, one file each, alone or under mpirun",
    "train": "train a model, on as many ranks as mpirun starts",
    "tune": "search for the settings with the best validation score",
    "predict": "write a trained model's labels and probabilities for every node",
    "info": "describe a partitioned graph",
    "generate": "write a synthetic graph",
    "fetch": "download a public graph",
    "replay": "try forecasters and settings on a recorded trace",
    "report": "compare runs on one HTML page",
    "plan": "project a job's time and memory, find what fits, and print its commands",
    "templates": "write out the Slurm templates, the recipes and the examples",
    "sweep": "list the runs in a file for sweep.sbatch",
    "doctor": "check this machine's MPI, CPU, GPU and DPU",
}
USE_MPI = ("train", "tune", "predict", "doctor")


def main() -> NoReturn:
    guard_output()
    log = logging.getLogger("snimpi")
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.setLevel(logging.INFO)
    try:
        _run(sys.argv[1:])
        require_output_written()
    except (InputError, RunError) as error:
        if is_first_rank():  # what reaches here was raised on every rank
            print(message(error), file=sys.stderr, flush=True)
        sys.exit(error.status)
    sys.exit(0)


def _run(words: list[str]) -> None:
    top = Parser(prog="snimpi", description="GNN training on large graphs, over MPI and NCCL.")
    top.add_argument("--version", action="version", version=f"snimpi {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = top.parse_args(words[:1]).command

    # Only the chosen command is imported: most need neither MPI nor a plotting library.
    mpi4py.rc.initialize = name in USE_MPI  # a login node may not let it start
    if name == "partition" and peers_variable():
        mpi4py.rc.initialize = True
        importlib.import_module("mpi4py.MPI")  # now, so that only rank 0 reports a wrong flag
    command = importlib.import_module(f"snimpi.cli.{name}")
    gc.freeze()  # or every collection, and the exit, would walk through all that was imported
    parser = Parser(prog=f"snimpi {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    finder = Parser(prog=parser.prog, add_help=False)
    for each in (parser, finder):
        each.add_argument("--config", type=Path, metavar="FILE.toml", help="read flags from a file")
    for policy in ("--halo", "--halo-backward"):
        finder.add_argument(policy)
    found = finder.parse_known_args(words[1:])[0]
    table = read_toml(config) if (config := found.config) else {}
    if hasattr(command, "usable"):
        table = command.usable(table)
    if options := getattr(command, "OPTIONS", None):
        keywords = {key.lower().replace("-", "_"): value for key, value in table.items()}
        options = options.extended_for(keywords).extended_for(vars(found))
        add_flags(parser, options, "your own policy")
        parser.set_defaults(options=options)
    # The file comes first, so that a typed flag wins; --config ends a list that it may close with.
    filed = [*config_flags(config, table, parser), f"--config={config}"] if config else []
    arguments = parser.parse_args([*filed, *words[1:]])
    if config and hasattr(command, "reconcile"):
        command.reconcile(arguments, parser.parse_args(filed), parser.parse_args(words[1:]))
    command.run(arguments)
