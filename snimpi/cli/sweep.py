"""`snimpi sweep`: reads the file of runs that sweep.sbatch takes."""

import argparse
import hashlib
import re
import shlex
from pathlib import Path

from snimpi.errors import InputError

MOST_BYTES = 2**20
LONGEST_NAME = 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a line of train's flags per run")
    parser.add_argument(
        "--index",
        type=int,
        metavar="N",
        help="print that run's folder name and flags, each ended by a NUL, for a script",
    )


def run(arguments: argparse.Namespace) -> None:
    runs = list(read_sweep(arguments.file).items())
    if arguments.index is None:
        for index, (name, flags) in enumerate(runs):
            print(index, name, shlex.join(flags), sep="\t")
    elif 0 <= arguments.index < len(runs):
        name, flags = runs[arguments.index]
        print(name, *flags, sep="\0", end="\0")
    else:
        raise InputError(f"{arguments.file} has runs 0 to {len(runs) - 1}, not {arguments.index}.")


def read_sweep(path: Path) -> dict[str, list[str]]:
    """Return each run's flags, by the name of its folder."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_BYTES + 1)
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text: {error}.") from error
    if len(text) > MOST_BYTES or "\0" in text:
        raise InputError(f"{path} is not UTF-8 text of at most 1 MiB.")
    runs: dict[str, list[str]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        place = f"{path}, line {number}"
        if not (flags := _words(line, place)):
            continue
        if not flags[0].startswith("--"):
            raise InputError(
                f"{place} begins with {flags[0]!r}, which is no flag.\n"
                "Write only flags of `snimpi train`, such as: --hidden 64 --lr 0.003"
            )
        if any(word.partition("=")[0] == "--out" for word in flags):
            raise InputError(f"{place} sets --out, but the sweep names each run's folder.")
        if (name := _name(flags)) in runs:
            raise InputError(f"{place} repeats an earlier run.\nRemove it, or give it a --seed.")
        runs[name] = flags
    if not runs:
        raise InputError(f"{path} lists no run.\nWrite a line of `snimpi train`'s flags for each.")
    return runs


def _words(line: str, place: str) -> list[str]:
    """Split a line as a shell does. shlex's own comments would also begin within a word."""
    for end in re.finditer(r"(?<!\S)#|$", line):
        try:
            return shlex.split(line[: end.start()])
        except ValueError:  # perhaps this # is within quotes
            continue
    raise InputError(f"{place} has an open quote, or ends in a backslash.\nKeep a run on one line.")


def _name(flags: list[str]) -> str:
    """Name a run by its flags, not by its line, so that an edited file resumes the right runs."""
    plain = "_".join(flags).replace("_--", "_").removeprefix("--")
    safe = re.sub(r"[^A-Za-z0-9_.=-]+|^[.-]+|^$", "_", plain)[:LONGEST_NAME]
    digest = hashlib.sha256("\0".join(flags).encode()).hexdigest()[:8]
    return safe if safe == plain else f"{safe}_{digest}"
