#!/bin/sh
# Compiles the kernels to PTX with the nvcc that .ci/run installs, or the one in $NVCC.
#
# Package elem's generator writes elem.cuh, so run that first.
# A driver reads only PTX up to its own version, so this needs an old nvcc: 12.0.
set -eu
nvcc=${NVCC:-${ALLSUM_TEST_PEERS:-$HOME/.cache/allsum/peers}/nvcc/bin/nvcc}
for name in move pattern; do
	"$nvcc" --ptx --gpu-architecture=compute_70 --std=c++17 --fmad=false -o "$name.ptx" "$name.cu"
done
