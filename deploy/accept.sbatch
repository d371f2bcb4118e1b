#!/bin/bash
# Accepts a cluster: collectives, RDMA ports, links and GPUs, again and again for an hour.
#
#   sbatch --nodes=32 --gpus-per-node=8 deploy/accept.sbatch [FLAGS OF allsum check]
#
# It ends at most 20 minutes after --duration; for another duration, give sbatch a --time too.
# The reports are saved in the current directory as it goes. allsum must be on the nodes' PATH.
#SBATCH --job-name=allsum-accept
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=1:30:00
set -euo pipefail

# Without --propagate=NONE, the ranks would get the login node's limit on locked memory.
srun --cpu-bind=none --propagate=NONE allsum check --nnodes "$SLURM_JOB_NUM_NODES" --require-hosts "$SLURM_JOB_NUM_NODES" \
	--strict --links=all --gpu-health --duration 1h --timeout-seconds 1200 \
	--out "accept-$SLURM_JOB_ID.html" --out "accept-$SLURM_JOB_ID.json" "$@"
