#!/bin/bash
# Runs a program on all nodes of the allocation but one, which is a spare:
#
#   sbatch --nodes=9 deploy/elastic.sbatch [FLAGS OF allsum run] train.py --epochs 3
#
# The nodes are checked before the start and after each failure. The spare takes the place of one
# that is at fault or lost, except the first. The program must save checkpoints, and resume from them.
#SBATCH --job-name=allsum-elastic
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --no-kill
set -euo pipefail

# Without the first three flags, Slurm may end all tasks when it loses one.
srun --no-kill --kill-on-bad-exit=0 --wait=0 --cpu-bind=none \
	allsum run --spares 1 --max-restarts 10 --preflight --hang-seconds 600 --nproc-per-node gpu \
	--out "job-$SLURM_JOB_ID.html" "$@"
