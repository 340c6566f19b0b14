#!/bin/bash
# Tunes on several nodes. Ask for as many tasks as GPUs. The arguments are those of `steptune tune`:
#
#   sbatch --nodes=8 --gpus-per-node=4 --ntasks-per-node=4 many-nodes.sbatch \
#       model.onnx --budget 20GiB -o run.h5
#
# Options given to sbatch override the lines below; docs/tasks/clusters.md has the details.
#SBATCH --job-name=steptune
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# In a job array, %a in any argument is the task's number. An output or a log without it gets the
# number before its ending, as in run_7.h5, so that no two tasks share a file.
job=$SLURM_JOB_ID
arguments=("$@")
if [[ ${SLURM_ARRAY_TASK_ID:-} ]]; then
    job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID # The last task's own ID means them all.
    arguments=()
    previous=
    for word; do
        if [[ $word != *%a* && ($previous =~ ^(-o|--output|--log.file)$ ||
            ${word,,} =~ ^(-o.|--output=|--log.file=)) && ! $word =~ (^|=)/dev/([a-z]+|fd/.)$ ]]; then
            [[ ${word##*/} == ?*.* ]] && word=${word%.*}_%a.${word##*.} || word+=_%a
        fi
        arguments+=("${word//%a/$SLURM_ARRAY_TASK_ID}")
        previous=${word,,}
    done
fi

# The ranks see all of their node's GPUs, and each takes the one of its own number. Hiding the
# others, as --gpus-per-task does, would keep NCCL from using NVLink.
srun --mpi="${STEPTUNE_MPI:-pmix}" --cpus-per-task="$SLURM_CPUS_PER_TASK" --cpu-bind=cores \
    --kill-on-bad-exit=1 "${STEPTUNE:-steptune}" tune "${arguments[@]}" --resume &
launcher=$!

# The warning comes to this script, and the launcher passes it on. It also cuts `wait` short.
trap 'interrupted=1; kill -USR1 "$launcher"' USR1
interrupted=1
while ((interrupted)); do
    interrupted=0
    wait "$launcher"
    status=$?
done

# 75 says that the run stopped early, and can be resumed.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < ${STEPTUNE_MAX_REQUEUES:-20})); then
    scontrol requeue "$job"
fi
exit "$status"
