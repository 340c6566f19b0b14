#!/usr/bin/env bash
# Checks the format and style of all C, Python and shell, installing what that needs.
#
#   scripts/lint.sh [STAGE...]
#
#   format  clang-format and ruff format
#   python  ruff check, and mypy on all but the tests
#   shell   shellcheck
#   layout  no folder holds over 25 files, and no files include each other in a circle
#   tidy    the release build with -Werror, then clang-tidy
#   fix     rewrites files as the formatters and ruff want them (only when named)

# shellcheck source=scripts/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

# sources FIND_TEST...
#
# Lists matching files, each ended by a null. A source archive has no git to ask.
sources() {
    find . -ignore_readdir_race \
        \( -path './build*' -o -path './.venv*' -o -path './.slurm*' -o -path ./.git \) \
        -type d -prune -o -type f \( "$@" \) -print0 | sort --zero-terminated
}

c_like_sources() {
    sources -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp' -o -name '*.hpp'
}

# The C files that the build compiles: all, unless there is no CUDA toolkit.
compiled_sources() {
    local file
    while IFS= read -r -d '' file; do
        if [[ $file == */cuda/* ]] && ! grep -qF "/${file#./}" build/compile_commands.json; then
            echo "skipped $file: no CUDA toolkit" >&2
        else
            printf '%s\0' "$file"
        fi
    done < <(sources -name '*.c')
}

# clang-tidy runs once for each command of a file. The last has the widest instruction set.
keep_last_compile_commands() {
    mkdir -p build/tidy
    .venv/bin/python -c '
import json, sys
json.dump(list({each["file"]: each for each in json.load(sys.stdin)}.values()), sys.stdout)
' <build/compile_commands.json >build/tidy/compile_commands.json
}

ruff() {
    .venv/bin/python -m ruff "$@"
}

stage_format() {
    local status=0
    c_like_sources | xargs -0 clang-format --dry-run --Werror || status=1
    ruff format --diff || status=1
    return $status
}

stage_python() {
    ruff check
    .venv/bin/python -m mypy
}

stage_shell() {
    sources -name '*.sh' -o -name '*.sbatch' -o -path ./.ci/run | xargs -0 shellcheck --external-sources
}

stage_layout() {
    .venv/bin/python scripts/layout.py
}

stage_tidy() {
    build_preset release # For the compile commands.
    keep_last_compile_commands
    # One file a process: after its first, clang-tidy 14 takes every va_list for uninitialised.
    # The dropped lines count warnings in system headers.
    export GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864 # Fewer page faults.
    compiled_sources | xargs -0 -P "$(nproc)" -n 1 clang-tidy --quiet -p build/tidy 2>&1 |
        sed '/^[0-9]* warnings\? generated\.$/d'
}

stage_fix() {
    c_like_sources | xargs -0 clang-format -i
    ruff check --fix-only
    ruff format
}

answer_help "$@"
(($# > 0)) || set -- format python shell layout tidy
check_stage_names "$@"
scripts/setup.sh test
run_stages "$@"
