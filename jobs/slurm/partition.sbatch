#!/bin/bash
# Partitions a graph, on one node and without MPI. Download it first: `snimpi fetch NAME`.
#   sbatch partition.sbatch SOURCE PARTS GRAPH [flags of snimpi partition]
#SBATCH --job-name=snimpi-partition
#SBATCH --ntasks=1
#SBATCH --nodes=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
#SBATCH --time=02:00:00
#SBATCH --output=%x-%j.out

# Site settings. Add your --account and --partition above, and your `module load` lines here.
PYTHON=${SNIMPI_PYTHON:-python}      # the interpreter that has snimpi

set -euo pipefail
usage="usage: sbatch partition.sbatch SOURCE PARTS GRAPH [flags of snimpi partition]"
source=${1:?$usage} parts=${2:?$usage} graph=${3:?$usage}
shift 3

exec "$PYTHON" -m snimpi partition "$source" --parts "$parts" --out "$graph" "$@"
