#!/bin/bash
# Trains once per policy, into FOLDER/POLICY. Compare them with: snimpi report FOLDER/*
#   sbatch sweep.sbatch GRAPH FOLDER [flags of snimpi train]
#SBATCH --job-name=snimpi-sweep
#SBATCH --array=0-8
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --output=%x-%A_%a.out
# Five minutes before the time limit the ranks save, and the job is queued again to resume.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Site settings. Add your --account and --partition above, and your `module load` lines here.
PYTHON=${SNIMPI_PYTHON:-python}      # the interpreter that has snimpi
SRUN_MPI=${SNIMPI_SRUN_MPI:-pmix}    # pmix for Open MPI, pmi2 for MPICH; see `srun --mpi=list`
CHECKPOINT_EVERY=20                  # epochs
POLICIES=(exact local stale sni sampled pipelined quantized corrected auto)    # one per --array index

set -euo pipefail
usage="usage: sbatch sweep.sbatch GRAPH FOLDER [flags of snimpi train]"
graph=${1:?$usage} folder=${2:?$usage}
shift 2
policy=${POLICIES[SLURM_ARRAY_TASK_ID]:?--array has more indices than POLICIES}
run=$folder/$policy

# --wait ends a job that has lost a rank, yet lets all ranks of a stopped one exit with 75.
status=0
srun --mpi="$SRUN_MPI" --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait=30 \
    "$PYTHON" -m snimpi train "$graph" --out "$run" --halo "$policy" \
    --resume --checkpoint-every "$CHECKPOINT_EVERY" "$@" || status=$?
if ((status == 75)); then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"    # the plain id may be the whole array's
fi
exit "$status"
