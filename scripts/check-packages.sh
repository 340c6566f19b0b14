#!/usr/bin/env bash
# Installs steptune in each of its ways, outside the source tree, and runs a real job with it.
#
#   scripts/check-packages.sh [STAGE...]
#
#   prefix  `cmake --install` into a prefix, which is then moved
#   deb     CPack's packages: as root installed and removed again, and otherwise unpacked
#   conda   `pip install` in the environment of environment.yml; needs micromamba, mamba or conda
#   source  `pip install` of the source tree
#   git     `pip install` of this repository's last commit, by a git URL
#   wheel   the wheel of scripts/wheel.sh, with no compiler on PATH, and once its source is gone
#   python  `pip install ./python`, the package without the program
#
# It needs what `scripts/setup.sh build` installs, and Python's venv. All but the first two download.
# Each of conda, source, git and wheel compiles the program anew.

# shellcheck source=scripts/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

source_tree=$PWD

# main_job PROGRAM [doctor]
#
# Leaves run.h5 in the current folder. The model has convolutions and pooling, which go to oneDNN.
main_job() {
    local model=unet:batch=2,size=16,width=8 mpirun=(mpirun -np 2 --oversubscribe --bind-to none)
    ((EUID != 0)) || mpirun+=(--allow-run-as-root)
    [[ -z ${2:-} ]] || "${mpirun[@]}" "$1" doctor
    "${mpirun[@]}" "$1" tune "$model" --set mem_opt=no_mem_opt --set constant_folding=true \
        --set graph_optimization=true --threads 1 -o run.h5
    "$1" show run.h5
    "$1" export run.h5 --to plan >plan.json
    "$1" run "$model" --threads 1 --plan plan.json
}

# Moves to a new, empty folder.
enter() {
    mkdir "$scratch/$1"
    cd "$scratch/$1"
}

build_installed_targets() {
    build_program
    if [[ $(cmake --build build --target help) == *steptune_cuda_host* ]]; then
        cmake --build build --target steptune_cuda --parallel "$(nproc)"
    fi
}

stage_prefix() {
    build_installed_targets
    enter prefix
    cmake --install "$source_tree/build" --prefix "$PWD/first" >/dev/null
    mv first "moved here"
    main_job "$PWD/moved here/bin/steptune"
}

stage_deb() {
    local package
    build_installed_targets
    enter deb
    cpack --config "$source_tree/build/CPackConfig.cmake" -B "$PWD"
    for package in ./*.deb; do
        dpkg-deb --field "$package" Package Depends | tee --append fields
    done
    if grep --quiet -E '^Depends:.*(cuda|cublas|cudnn|nccl|nvrtc|nvidia)' fields; then
        refuse "a package depends on NVIDIA's libraries"
    fi
    if ((EUID == 0)) && ! dpkg-query --status steptune &>/dev/null; then
        trap 'dpkg --purge steptune-cuda steptune' EXIT
        dpkg --install ./*.deb
        main_job /usr/bin/steptune
    else
        say "Only unpacking, as this is not root or steptune is installed already"
        for package in ./*.deb; do
            dpkg-deb --extract "$package" root
        done
        main_job "$PWD/root/usr/bin/steptune"
    fi
}

# Runs inside the environment, in the folder that holds it.
build_with_conda() {
    STEPTUNE_CUDA=OFF python -m pip install --quiet --no-deps --no-cache-dir \
        --config-settings cmake.define.STEPTUNE_WERROR=ON "$1"
    ldd "$(python -c 'import steptune.program; print(steptune.program.find())')" | tee libraries
    if grep -E 'lib(mpi|hdf5|dnnl|sleef|jansson|yaml|xxhash|lzf|i?g?omp)' libraries |
        grep --invert-match --fixed-strings "$CONDA_PREFIX"; then
        echo "These libraries are not the environment's" >&2
        return 1
    fi
    main_job steptune doctor # Its libraries are not those that the tests ran with.
}

stage_conda() {
    local conda
    conda=$(type -P micromamba mamba conda | sed -n 1p) || true
    [[ $conda ]] || refuse "there is no micromamba, mamba or conda"
    enter conda
    "$conda" env create --quiet --yes --prefix "$PWD/env" --file "$source_tree/environment.yml"
    {
        declare -f main_job build_with_conda
        printf 'build_with_conda %q\n' "$source_tree"
    } >build.sh
    "$conda" run --prefix "$PWD/env" bash -euo pipefail build.sh
}

# python_job PROGRAM
#
# Reads a new run with the package that is installed in ./venv.
python_job() {
    main_job "$1" >job.log 2>&1 || { cat job.log && return 1; }
    [[ $(PATH=${1%/*} venv/bin/python -m steptune --version) == "$("$1" --version)" ]]
    venv/bin/python -I - <<'END'
import importlib.resources
import sys

import steptune

assert steptune.__file__.startswith(sys.prefix), steptune.__file__
for name in "py.typed", "torch/runner/__main__.py":
    assert (importlib.resources.files(steptune) / name).is_file(), name
run = steptune.load("run.h5")
assert len(run.trials) > 1 and len(run.samples) > 1
print(run.best)
END
}

# Into ./venv, which is made if need be.
pip_install() {
    [[ -d venv ]] || python3 -m venv venv
    venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
        --no-cache-dir "$@"
}

# Without what the builds left in it, which setuptools would pack.
copy_source() {
    mkdir source
    git -C "$source_tree" ls-files -z --cached --others --exclude-standard |
        tar --create --directory "$source_tree" --null --files-from - | tar --extract --directory source
}

stage_source() {
    enter source
    pip_install "$source_tree"
    python_job "$PWD/venv/bin/steptune"
}

stage_git() {
    enter git
    pip_install "git+file://${source_tree// /%20}"
    python_job "$PWD/venv/bin/steptune"
}

stage_wheel() {
    enter wheel
    copy_source
    source/scripts/wheel.sh .
    rm -r source
    python3 -m venv venv
    mkdir tools
    # Open MPI does not start without an ssh, which it only uses for other hosts.
    type -P cat mpirun ssh | xargs --delimiter '\n' ln --symbolic --target-directory tools
    PATH=$PWD/tools pip_install ./steptune-*.whl
    ldd venv/lib/python*/site-packages/steptune/bin/steptune >libraries
    if grep -E 'lib(hdf5|dnnl|sleef|jansson|yaml|xxhash|lzf|gomp)' libraries |
        grep --invert-match steptune.libs/ || grep 'libmpi.*steptune.libs/' libraries; then
        refuse "the wheel should carry all of these libraries but MPI"
    fi
    PATH=$PWD/tools python_job "$PWD/venv/bin/steptune"
}

stage_python() {
    build_program
    enter python
    copy_source
    pip_install ./source/python
    python_job "$source_tree/build/steptune"
}

answer_help "$@"
(($# > 0)) || set -- prefix deb conda source git wheel python
check_stage_names "$@"

# All ranks are on this machine. Open MPI 4 calls shared memory vader, and 5 takes that for its sm.
# Containers often forbid the system call that single-copy transfers use.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none \
    OMPI_MCA_smsc=^cma
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
run_stages "$@" </dev/null
say "Passed in $SECONDS s: $*"
