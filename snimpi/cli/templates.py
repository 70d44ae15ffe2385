"""`snimpi templates`."""

import argparse
from pathlib import Path

from snimpi.disk import cannot_write

# In a checkout its folders are links to their homes; a wheel holds copies.
SHIPPED = Path(__file__).parents[1] / "templates"
HOMES = {"slurm": "jobs/slurm", "recipes": "recipes", "examples": "examples"}
SUFFIXES = (".sbatch", ".sh", ".toml", ".py", ".ipynb")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="default: the working directory"
    )


def run(arguments: argparse.Namespace) -> None:
    for name, home in HOMES.items():
        folder = arguments.out / home
        sources = sorted(path for path in (SHIPPED / name).iterdir() if path.suffix in SUFFIXES)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            written = [each.name for each in sources if _write(each, folder / each.name)]
        except OSError as error:
            raise cannot_write(folder, error) from error
        print(f"{folder}: wrote {', '.join(written) or 'nothing new'}")


def _write(source: Path, target: Path) -> bool:
    content = source.read_bytes()
    try:
        target.touch(0o777 if source.suffix == ".sh" else 0o666, exist_ok=False)
    except FileExistsError:
        if not target.is_file() or target.read_bytes() != content:
            print(f"Kept your {target}, which differs from snimpi's.")
        return False
    try:
        target.write_bytes(content)
    except OSError:
        target.unlink()  # or the next try would keep the fragment
        raise
    return True
