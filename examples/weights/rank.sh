#!/bin/sh
# Runs the trainer as rank 0, and the command that it is given as any other rank.

# NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
if [ "$(nvidia-smi -L | wc -l)" -lt "${LOCAL_WORLD_SIZE:-1}" ]; then
	export NCCL_HOSTID="rank-$RANK"
fi
if [ "$RANK" = 0 ]; then
	exec python3 "$(dirname "$0")/trainer.py"
fi
exec "$@"
