#!/bin/bash
# Checks the allocation, and then runs a program on it if one is given:
#
#   sbatch --nodes=4 --gpus-per-node=8 deploy/allsum.sbatch train.py --epochs 3
#
# allsum must be on the nodes' PATH. Each node has one task, which is its launcher.
#SBATCH --job-name=allsum
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
set -euo pipefail

# A batch script runs on the allocation's first node. The port is below those
# that Linux hands out by itself, and differs between neighbouring jobs.
job=(
	--nnodes "$SLURM_JOB_NUM_NODES"
	--rdzv-backend c10d
	--rdzv-endpoint "$(hostname):$((20000 + SLURM_JOB_ID % 10000))"
	--rdzv-id "$SLURM_JOB_ID"
)

srun --cpu-bind=none allsum check "${job[@]}"
if (($# > 0)); then
	srun --cpu-bind=none allsum run "${job[@]}" --nproc-per-node auto "$@"
fi
