#!/bin/bash
# Searches for settings. Each job of the array takes the next trial, until FOLDER has --trials.
#   sbatch tune.sbatch GRAPH FOLDER [flags of snimpi tune]
#SBATCH --job-name=snimpi-tune
#SBATCH --array=0-3
#SBATCH --ntasks=4
# As few nodes as hold the ranks. `snimpi plan` projects a rank's memory.
#SBATCH --nodes=1-1024
#SBATCH --use-min-nodes
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --output=%x-%A_%a.out
# Five minutes before the time limit the ranks save, and the job is queued again to resume.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Site settings. Add your --account and --partition above, and your `module load` lines here.
PYTHON=${SNIMPI_PYTHON:-python}      # the interpreter that has snimpi
SRUN_MPI=${SNIMPI_SRUN_MPI:-pmix}    # pmix for Open MPI, pmi2 for MPICH; cray_shasta on a Cray
CHECKPOINT_EVERY=10m                 # a time, or a number of epochs

set -euo pipefail
usage="usage: sbatch tune.sbatch GRAPH FOLDER [flags of snimpi tune]"
graph=${1:?$usage} folder=${2:?$usage}
shift 2

# --wait ends a job that has lost a rank, yet lets all ranks of a stopped one exit with 75.
status=0
srun --mpi="$SRUN_MPI" --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait=30 \
    "$PYTHON" -m snimpi tune "$graph" --out "$folder" \
    --checkpoint-every "$CHECKPOINT_EVERY" "$@" || status=$?
if ((status == 75)); then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"    # the plain id may be the whole array's
fi
exit "$status"
