#!/bin/bash
# Submits the partitioning of SOURCE into FOLDER/graph, and a training job into FOLDER/run that
# waits for it. TEMPLATE is train-cpu, train-gpu, train-daemon, sweep or tune. Prints both jobs' ids.
#   submit.sh TEMPLATE SOURCE RANKS FOLDER [flags of snimpi train] [-- flags of snimpi partition]
# sbatch takes site settings from the environment too: SBATCH_ACCOUNT, SBATCH_PARTITION, ...

set -euo pipefail
usage="usage: submit.sh TEMPLATE SOURCE RANKS FOLDER [train flags] [-- partition flags]"
template=${1:?$usage} source=${2:?$usage} ranks=${3:?$usage} folder=${4:?$usage}
shift 4
train_flags=()
while (($#)) && [[ $1 != -- ]]; do
    train_flags+=("$1")
    shift
done
here=$(dirname "${BASH_SOURCE[0]}")
for needed in "$here/$template.sbatch" "$source"; do
    if [[ ! -e $needed ]]; then
        echo "error: $needed does not exist." >&2
        exit 2
    fi
done

size=(--ntasks="$ranks")
per_node=$(sed -n 's/^#SBATCH --ntasks-per-node=\([0-9]*\).*/\1/p' "$here/$template.sbatch")
if [[ $per_node && $ranks =~ ^[1-9][0-9]*$ ]]; then
    size+=(--nodes="$(((ranks + per_node - 1) / per_node))")
fi
for index in "${!train_flags[@]}"; do
    case ${train_flags[index]} in
        --runs) file=${train_flags[index + 1]:?--runs needs a file} ;;
        --runs=*) file=${train_flags[index]#*=} ;;
        *) continue ;;
    esac
    count=$("${SNIMPI_PYTHON:-python}" -m snimpi sweep "$file" | wc -l)
    size+=(--array="0-$((count - 1))")
done

# On a site with several clusters, the cluster's name follows the id.
first=$(sbatch --parsable "$here/partition.sbatch" "$source" "$ranks" "$folder/graph" "${@:2}")
echo "${first%%;*}"
second=$(sbatch --parsable "${size[@]}" --dependency="afterok:${first%%;*}" \
    --kill-on-invalid-dep=yes "$here/$template.sbatch" "$folder/graph" "$folder/run" "${train_flags[@]}")
echo "${second%%;*}"
