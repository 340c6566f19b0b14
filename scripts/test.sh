#!/usr/bin/env bash
# Installs what is missing, builds, and runs every check.
#
#   scripts/test.sh [STAGE...] [-- PYTEST_OPTION...]
#
#   unit      the C unit tests, optimised
#   pytorch   the Python package, and tuning in PyTorch, on the newest PyTorch
#   oldest    the same on the oldest PyTorch, but for the tests that are marked slow
#   e2e       the command line, alone, through mpirun, and as root on a throwaway Slurm
#   sanitize  the C unit tests and the reference cases under ASan and UBSan
#   lint      formatters, linters and the type checker (scripts/lint.sh)
#
# When all stages run, a few tests that are marked long are left out.
# For example: scripts/test.sh e2e -- -k resnet

# shellcheck source=scripts/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

# The environments are installed without bytecode. Each process would compile its imports anew.
unset PYTHONDONTWRITEBYTECODE

# When all stages run, lint and the sanitized build use the time in which the tests leave a core
# idle. Each writes to a pipe, and its stage waits by reading that. Unlike background jobs, they end
# on Ctrl-C.
sanitized_build='' lint=''

give_way() {
    renice -n 19 -p "$BASHPID" >/dev/null
}

# Lint starts ahead only after a whole build. To configure that again would disturb clang-tidy.
unless_built() {
    [[ $lint ]] || "$@"
}

# unit_tests PRESET FOLDER
unit_tests() {
    ctest --preset "$1" --parallel "$(nproc)" --no-tests=error
    # CTest hides the output of programs that pass, and with it what they skipped.
    sed -n '/Checks: \|[Ss]kipped/p' "$2/Testing/Temporary/LastTest.log"
}

pytest() {
    # One worker more than there are cores, since many tests wait for a signal or a timeout.
    .venv/bin/python -m pytest --quiet --numprocesses "$(($(nproc) + 1))" --maxprocesses 8 \
        --dist worksteal "$@" "${pytest_options[@]}"
}

stage_lint() {
    if [[ $lint ]]; then
        local output
        output=$(cat <&"$lint")
        echo "$output"
        [[ $output == *$'\nNo findings' ]]
    else
        scripts/lint.sh
    fi
}

stage_unit() {
    unless_built build_preset release
    unit_tests release build
}

stage_sanitize() {
    export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
    [[ -z $sanitized_build ]] || cat <&"$sanitized_build"
    build_preset sanitize
    unit_tests sanitize build-sanitize
    local cases='threads or microbatches'
    [[ ${STEPTUNE_SHARE_ROUNDS:-} == 1 ]] || cases=''
    STEPTUNE=build-sanitize/steptune pytest tests/e2e/training/test_cases.py -k "$cases"
}

stage_e2e() {
    unless_built build_preset release
    pytest -m "$marked"
}

# pytorch_tests ENVIRONMENT [PYTEST_OPTION...]
pytorch_tests() {
    unless_built build_program
    # Or in each process inductor tries out every instruction set, importing PyTorch anew for each.
    export TORCHINDUCTOR_VEC_ISA_OK=1
    "$1/bin/python" -m pytest --quiet --numprocesses 2 --dist worksteal tests/pytorch "${@:2}" \
        "${pytest_options[@]}"
}

stage_pytorch() {
    pytorch_tests .venv-pytorch -m "$marked"
}

stage_oldest() {
    local thin=()
    [[ " ${stages[*]} " != *" pytorch "* || ${STEPTUNE_SHARE_ROUNDS:-} == 0 ]] || thin=(--thin)
    pytorch_tests .venv-oldest -m 'not slow' "${thin[@]}"
}

install_for_stages() {
    scripts/setup.sh test
    [[ " ${stages[*]} " != *" e2e "* ]] || scripts/setup.sh slurm
    [[ " ${stages[*]} " != *" pytorch "* ]] || scripts/setup.sh pytorch
    [[ " ${stages[*]} " != *" oldest "* ]] || scripts/setup.sh oldest
}

answer_help "$@"
stages=()
while (($# > 0)) && [[ $1 != -- ]]; do
    stages+=("$1")
    shift
done
pytest_options=("${@:2}")
all_stages=(unit pytorch oldest e2e sanitize lint)
((${#stages[@]} > 0)) || stages=("${all_stages[@]}")
check_stage_names "${stages[@]}"
marked=''
[[ ${stages[*]} != "${all_stages[*]}" || ${STEPTUNE_SHARE_ROUNDS:-} == 0 ]] || marked='not long'
if [[ " ${stages[*]} " == *" unit "* && " ${stages[*]} " == *" sanitize "* ]]; then
    export STEPTUNE_SHARE_ROUNDS=${STEPTUNE_SHARE_ROUNDS:-1}
fi

# The rest of the install leaves the cores idle, so the build starts beside it. Unlike a background
# job, a pipeline ends on Ctrl-C. The stage that needs a failed build repeats it, and shows why.
scripts/setup.sh unit
if [[ ${stages[*]} == "${all_stages[*]}" ]]; then
    exec {sanitized_build}< <(give_way && build_preset sanitize &>/dev/null)
fi
[[ ${stages[0]} == sanitize ]] && first_preset=sanitize || first_preset=release
install_for_stages >&2 | {
    say "Building"
    build_preset "$first_preset" >/dev/null 2>&1 || true
}
if [[ $sanitized_build ]] && build_preset release &>/dev/null; then
    exec {lint}< <(give_way && scripts/lint.sh 2>&1 && echo "No findings")
fi
run_stages "${stages[@]}"
say "Passed in $SECONDS s: ${stages[*]}"
