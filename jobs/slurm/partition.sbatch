#!/bin/bash
# Partitions a graph. Download it first: `snimpi fetch NAME`. Several tasks share the work, and need
# SOURCE and GRAPH on a file system that all of them see. `snimpi plan` sizes this job.
#   sbatch [--ntasks=K] partition.sbatch SOURCE PARTS GRAPH [flags of snimpi partition]
#SBATCH --job-name=snimpi-partition
#SBATCH --ntasks=1
#SBATCH --nodes=1-1024
#SBATCH --use-min-nodes
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=16G
#SBATCH --time=02:00:00
#SBATCH --output=%x-%j.out

# Site settings. Add your --account and --partition above, and your `module load` lines here.
PYTHON=${SNIMPI_PYTHON:-python}      # the interpreter that has snimpi
SRUN_MPI=${SNIMPI_SRUN_MPI:-pmix}    # pmix for Open MPI, pmi2 for MPICH; cray_shasta on a Cray

set -euo pipefail
usage="usage: sbatch partition.sbatch SOURCE PARTS GRAPH [flags of snimpi partition]"
source=${1:?$usage} parts=${2:?$usage} graph=${3:?$usage}
shift 3

exec srun --mpi="$SRUN_MPI" --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit \
    "$PYTHON" -m snimpi partition "$source" --parts "$parts" --out "$graph" "$@"
