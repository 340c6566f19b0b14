#!/usr/bin/env bash
# Installs what is missing on Debian 12, as root or through sudo.
#
#   scripts/setup.sh [build|unit|test|slurm|pytorch|oldest|benchmarks|fuzz]
#
#   build       the compiler and the libraries
#   unit        those, and what the unit tests need
#   test        those, the linters, and the tests' Python packages in .venv (the default)
#   slurm       Debian's Slurm for the tests, unpacked into .slurm: no service is set up or started
#   pytorch     the newest PyTorch for the tests, in .venv-pytorch (several GB)
#   oldest      the oldest that is supported, in .venv-oldest: conda-forge's CPU build where there
#               is micromamba
#   benchmarks  those of `build`, OpenBLAS, and PyTorch in .venv-torch (several GB)
#   fuzz        those of `build`, and clang with libFuzzer

# shellcheck source=scripts/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

build_packages=(
    build-essential cmake ninja-build pkg-config
    libopenmpi-dev openmpi-bin libhdf5-dev libdnnl-dev libsleef-dev libjansson-dev libxxhash-dev
    libyaml-dev liblzf-dev
)
python_packages=(python3 python3-venv ca-certificates)
unit_packages=(check)
# clang-tidy cannot read GCC's omp.h, hence libomp.
test_packages=("${unit_packages[@]}" hdf5-tools clang-format clang-tidy libomp-dev shellcheck chromium)
slurm_packages=(slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge libmunge2)
slurm_libraries=(libhwloc15 libnuma1 libpmix-dev libreadline8)
benchmark_packages=(libopenblas0-pthread)
fuzz_packages=(check clang libclang-rt-dev libomp-dev llvm)

is_installed() {
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

install_packages() {
    if ! command -v apt-get >/dev/null; then
        say "No apt-get here; going on as if the equivalents of these were installed: $*"
        return
    fi
    local package missing=() apt=(apt-get -q -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
    for package; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    apt=(env DEBIAN_FRONTEND=noninteractive "${apt[@]}")
    if ((EUID != 0)); then
        command -v sudo >/dev/null || refuse "no sudo here; as root, run: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    say "Installing ${missing[*]}"
    # One broken third-party source fails the update, though Debian's own lists arrived.
    "${apt[@]}" update || say "Some package lists were not updated; trying with those at hand"
    "${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
}

# is_current FOLDER REQUIREMENTS
#
# The copy of the requirements is made last, so an install that was cut short starts again.
is_current() {
    [[ -x $1/bin/python ]] && cmp --silent "$2" "$1/requirements.txt"
}

# pip_install FOLDER REQUIREMENTS
pip_install() {
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
        --requirement "$2"
    cp "$2" "$1/requirements.txt"
}

# install_python FOLDER REQUIREMENTS
install_python() {
    local folder=$1 requirements=$2 python=/usr/bin/python3
    if is_current "$folder" "$requirements"; then
        return
    fi
    say "Installing $requirements into $folder"
    [[ -x $python ]] || python=python3
    "$python" -m venv --clear "$folder"
    pip_install "$folder" "$requirements"
}

# PyPI's PyTorch brings 3 GB of CUDA libraries with it, and conda-forge's CPU build none.
install_oldest() {
    local folder=.venv-oldest requirements=tests/pytorch/requirements-oldest.txt builds
    if is_current "$folder" "$requirements"; then
        return
    fi
    say "Installing $requirements into $folder"
    rm -rf "$folder"
    mapfile -t builds < <(sed -n 's/^torch==/pytorch-cpu=/p; s/^\(torchvision\)==\(.*\)/\1=\2=cpu*/p' \
        "$requirements")
    if command -v micromamba >/dev/null &&
        micromamba create --quiet --yes --no-pyc --prefix "$PWD/$folder" --override-channels \
            --channel conda-forge python=3.12 pip "${builds[@]}"; then
        pip_install "$folder" "$requirements"
    else
        install_packages "${python_packages[@]}"
        install_python "$folder" "$requirements"
    fi
}

# Installing these packages would start their services, and could replace a Slurm that the machine
# runs. So they are only unpacked, for scripts/local-slurm.sh.
install_slurm() {
    if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
        say "The Slurm tests need root and apt-get, and will be skipped"
        return
    fi
    install_packages python3 "${slurm_libraries[@]}"
    [[ ! -d .slurm ]] || return 0
    say "Unpacking ${slurm_packages[*]} into .slurm"
    local package download=(apt-get -q -o Acquire::Retries=3 -o APT::Sandbox::User=root download)
    rm -rf .slurm-new
    mkdir .slurm-new
    (
        cd .slurm-new
        if ! "${download[@]}" "${slurm_packages[@]}"; then
            apt-get -q update || true # The lists are missing or stale.
            "${download[@]}" "${slurm_packages[@]}"
        fi
        for package in *.deb; do
            dpkg-deb --extract "$package" .
            rm "$package"
        done
    )
    mv .slurm-new .slurm
}

answer_help "$@"
case ${*:-test} in
build)
    install_packages "${build_packages[@]}"
    ;;
unit)
    install_packages "${build_packages[@]}" "${unit_packages[@]}"
    ;;
test)
    install_packages "${build_packages[@]}" "${python_packages[@]}" "${test_packages[@]}"
    install_python .venv tests/requirements.txt
    ;;
slurm)
    install_slurm
    ;;
pytorch)
    install_packages "${python_packages[@]}"
    install_python .venv-pytorch tests/pytorch/requirements.txt
    ;;
oldest)
    install_oldest
    ;;
benchmarks)
    install_packages "${build_packages[@]}" "${python_packages[@]}" "${benchmark_packages[@]}"
    install_python .venv-torch benchmarks/requirements.txt
    ;;
fuzz)
    install_packages "${build_packages[@]}" "${fuzz_packages[@]}"
    ;;
*)
    refuse "expected build, unit, test, slurm, pytorch, oldest, benchmarks or fuzz, not \"$*\""
    ;;
esac
