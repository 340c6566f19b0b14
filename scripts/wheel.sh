#!/usr/bin/env bash
# Builds a wheel for other machines, which carries its libraries.
#
#   scripts/wheel.sh [FOLDER]
#
# The wheel goes into FOLDER, by default dist/ of the source tree. It needs what
# `scripts/setup.sh build` installs, and Python's venv. It downloads its tools.

folder=${1:+$(realpath --canonicalize-missing -- "$1")}

# shellcheck source=scripts/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

# What must be the machine's own: MPI has to match mpirun and the network, NVIDIA's libraries the
# driver, and TLS, which Debian's HDF5 links to, has to get its security updates.
left_out=(libmpi libmpich libcuda libcudart libcublasLt libnvrtc libcudnn libnccl libcurl libcrypto)

answer_help "$@"
(($# <= 1)) || refuse "it takes one folder; see $script --help"
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT

python3 -m venv "$scratch/tools"
PATH=$scratch/tools/bin:$PATH
pip install --quiet --disable-pip-version-check 'auditwheel>=6.2' patchelf
pip wheel --no-deps --no-cache-dir --disable-pip-version-check --wheel-dir "$scratch" .
excluded=("${left_out[@]/#/--exclude=}")
auditwheel repair "${excluded[@]/%/.so.*}" --wheel-dir "${folder:-dist}" "$scratch"/*.whl
