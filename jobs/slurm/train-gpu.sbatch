#!/bin/bash
# Trains on several nodes' GPUs, one rank each, with NCCL.
#   sbatch train-gpu.sbatch GRAPH RUN [flags of snimpi train]
#SBATCH --job-name=snimpi-gpu
# Change --ntasks and --nodes together: without --nodes, --ntasks-per-node is only a maximum.
#SBATCH --ntasks=8
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
# Not --gpus-per-task: NCCL needs each rank to see its neighbours' GPUs.
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --mem=128G
#SBATCH --time=04:00:00
#SBATCH --output=%x-%j.out
# Five minutes before the time limit the ranks save, and the job is queued again to resume.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Site settings. Add your --account and --partition above, and your `module load` lines here.
PYTHON=${SNIMPI_PYTHON:-python}      # the interpreter that has snimpi
SRUN_MPI=${SNIMPI_SRUN_MPI:-pmix}    # pmix for Open MPI, pmi2 for MPICH; cray_shasta on a Cray
CHECKPOINT_EVERY=10m                 # a time, or a number of epochs
NODE_SCRATCH=/tmp                    # on each node's own disk
# export NCCL_SOCKET_IFNAME=ib0 NCCL_IB_HCA=mlx5    # if NCCL picks the wrong network

set -euo pipefail
usage="usage: sbatch train-gpu.sbatch GRAPH RUN [flags of snimpi train]"
graph=${1:?$usage} run=${2:?$usage}
shift 2

# Ranks that compile kernels into a shared home folder wait for each other.
export CUPY_CACHE_DIR=$NODE_SCRATCH/snimpi-$UID-$SLURM_JOB_ID/cupy
export CUDA_CACHE_PATH=$NODE_SCRATCH/snimpi-$UID-$SLURM_JOB_ID/cuda

# --wait ends a job that has lost a rank, yet lets all ranks of a stopped one exit with 75.
status=0
srun --mpi="$SRUN_MPI" --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait=30 \
    "$PYTHON" -m snimpi train "$graph" --out "$run" --device cuda --transport nccl \
    --resume --checkpoint-every "$CHECKPOINT_EVERY" "$@" || status=$?
if ((status == 75)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
