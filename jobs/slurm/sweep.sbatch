#!/bin/bash
# Trains once per policy, into FOLDER/POLICY. Compare them with: snimpi report FOLDER
#   sbatch sweep.sbatch GRAPH FOLDER [flags of snimpi train]
# Or once per line of flags in FILE, whose N runs `snimpi sweep FILE` lists:
#   sbatch --array=0-<N - 1> sweep.sbatch GRAPH FOLDER --runs FILE [flags for all]
#SBATCH --job-name=snimpi-sweep
#SBATCH --array=0-8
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
POLICIES=(exact local stale sni sampled pipelined quantized corrected auto)    # one per --array index

set -euo pipefail
usage="usage: sbatch sweep.sbatch GRAPH FOLDER [--runs FILE] [flags of snimpi train]"
graph=${1:?$usage} folder=${2:?$usage}
shift 2
flags=()
while (($#)); do
    case $1 in
        --runs) file=${2:?$usage} && shift ;;
        --runs=*) file=${1#*=} ;;
        *) flags+=("$1") ;;
    esac
    shift
done

if [[ -v file ]]; then
    count=$("$PYTHON" -m snimpi sweep "$file" | wc -l)
    if ((count > ${#POLICIES[@]} && SLURM_ARRAY_TASK_COUNT == ${#POLICIES[@]} &&
        SLURM_ARRAY_TASK_MAX == ${#POLICIES[@]} - 1)); then    # the --array above would miss some
        echo "error: $file lists $count runs. Submit it with --array=0-$((count - 1))." >&2
        exit 2
    elif ((SLURM_ARRAY_TASK_ID >= count)); then
        echo "$file lists $count runs, so this index has nothing to do."
        exit 0
    fi
    mapfile -d '' line < <("$PYTHON" -m snimpi sweep "$file" --index "$SLURM_ARRAY_TASK_ID")
    run=$folder/${line[0]:?$file cannot be read}
    flags+=("${line[@]:1}")    # last, so that they win
else
    policy=${POLICIES[SLURM_ARRAY_TASK_ID]:?--array has more indices than POLICIES}
    run=$folder/$policy
    flags=(--halo "$policy" "${flags[@]}")
fi

# --wait ends a job that has lost a rank, yet lets all ranks of a stopped one exit with 75.
status=0
srun --mpi="$SRUN_MPI" --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait=30 \
    "$PYTHON" -m snimpi train "$graph" --out "$run" \
    --resume --checkpoint-every "$CHECKPOINT_EVERY" "${flags[@]}" || status=$?
if ((status == 75)); then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"    # the plain id may be the whole array's
fi
exit "$status"
