#!/bin/bash
# One run, carried on from its checkpoint whenever Slurm requeues the job:
#
#     sbatch deploy/slurm.sbatch DIRECTORY SCENARIO [OPTIONS OF memefield run]
#
# Submit it with Memefield's environment active. A resume takes the scenario, the seeds and the
# settings from DIRECTORY, and every other option from this command. AGENT and CODE, if set, give
# one more --agent and --code.
#
# With one task, all of it runs on one node. With more, as in `sbatch --nodes=2 --ntasks=2`, srun
# starts each seat as a task of its own, and deals them out over the nodes.
#SBATCH --job-name=memefield
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=4G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:TERM@60
set -euo pipefail

directory=${1:?give the run directory, then the scenario}
shift
if [ "${SLURM_NTASKS:-1}" -gt 1 ]; then
    start=(python -P -m deploy.slurm)
    resume=("${start[@]}" "--resume=$directory")
else
    start=(memefield run)
    resume=(memefield resume "$(realpath -m -- "$directory")")
fi
code=(${AGENT:+"--agent=$AGENT"} ${CODE:+"--code=$CODE"})
# exec, so that SIGTERM reaches the launcher, which checkpoints.
if [ ! -e "$directory/start.msgpack" ]; then
    exec "${start[@]}" "$@" "${code[@]}" "--out=$directory"
fi
while (($#)); do
    option=$1
    shift
    if [[ $option == --* && $option != *=* && $option != --in-process && $option != --tensorboard ]]; then
        option+="=${1:?$option needs a value}"
        shift
    fi
    case $option in
    --set=clock.*_seconds=* | --set=clock.tick_ms=*) resume+=("$option") ;;
    --set=* | --seeds=* | --log=* | --curriculum=*) ;; # stored in the directory
    --*) resume+=("$option") ;;
    esac
done
echo "Resuming $directory with its stored scenario, seeds and settings" >&2
exec "${resume[@]}" "${code[@]}"
