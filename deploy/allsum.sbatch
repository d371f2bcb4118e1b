#!/bin/bash
# Checks the allocation, and then runs a program on it if one is given:
#
#   sbatch --nodes=4 --gpus-per-node=8 deploy/allsum.sbatch train.py --epochs 3
#
# Ask for the GPUs as above: Slurm may hide the others, and the check then fails.
# allsum must be on the nodes' PATH. Each node has one task, which is its launcher.
#SBATCH --job-name=allsum
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
set -euo pipefail

# allsum takes each node's rank, and the master's address and port, from srun.
srun --cpu-bind=none allsum check --nnodes "$SLURM_JOB_NUM_NODES"
if (($# > 0)); then
	srun --cpu-bind=none allsum run --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node auto "$@"
fi
