#!/bin/sh
# Compiles the kernels to PTX with the nvcc that .ci/run installs, or the one in $NVCC.
#
# Package elem's generator writes elem.cuh, so run that first.
# A driver reads only PTX up to its own version, so this needs an old nvcc: 12.0.
set -eu
nvcc=${NVCC:-${ALLSUM_TEST_PEERS:-$HOME/.cache/allsum/peers}/nvcc/bin/nvcc}
compile() { "$nvcc" --ptx --gpu-architecture="$2" --std=c++17 --fmad=false -o "$1.ptx" "$1.cu"; }
compile move compute_70
compile pattern compute_70
compile memtest compute_70
compile tensor compute_80
