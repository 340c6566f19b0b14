#!/usr/bin/env bash
# Fuzzes our own readers with libFuzzer under ASan and UBSan, installing what that needs.
#
#   scripts/fuzz.sh [onnx|plan|suite|journal|all] [SECONDS]
#
# The defaults are all four, side by side, for 600 seconds. The corpus, the log and any input that
# breaks a reader stay in build-fuzz/runs/READER/, and a later run goes on from that corpus.

# shellcheck source=scripts/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

# Once scripts/test.sh has run, also the small models that the importer's tests write.
seed_onnx() {
    local model written=build-fuzz/written
    if [[ -x build/steptune && -x .venv/bin/python ]]; then
        .venv/bin/python -m pytest --quiet --basetemp "$written" -o tmp_path_retention_policy=all \
            tests/e2e/models/test_{onnx*,operators,exports}.py >&2
        find "$written" -name '*.onnx' -type f -size -20k | while read -r model; do
            cp "$model" "$1/$(cksum <"$model" | tr ' ' -)"
        done
    fi
    for model in tests/cases/*/model.onnx; do
        cp "$model" "$1/$(basename "${model%/*}")"
    done
}

# The smaller model of tests/fuzz/plan.c. The plan with a budget has swaps.
seed_plan() {
    local plan=(build-fuzz/steptune plan 'gpt:layers=2,width=8,heads=2,seq=64,batch=2,vocab=8'
        --device cpu --threads 1)
    cp tests/formats/*/plan.json "$1"
    "${plan[@]}" -o "$1/default" >/dev/null
    "${plan[@]}" -o "$1/swaps" --set mem_opt=heuristics --budget 80% >/dev/null
    "${plan[@]}" -o "$1/sqrt" --set checkpoint=sqrt --set operator_fusion=false >/dev/null
}

seed_suite() {
    cp suites/*.yaml "$1"
    awk '/^```/ { inside = /yaml/; next } inside' docs/tasks/suites.md >"$1/manual"
}

# Also without most samples, the plans and the gradient flow, which are nearly all of the bytes.
seed_journal() {
    cp tests/formats/*/*.journal "$1"
    sed -E -e '/"flow":/d' -e 's/("samples":\[\{[^}]*\}).*/\1],"plan":"{}"}/' \
        tests/formats/1/stopped.h5.journal >"$1/short"
}

fuzz() {
    local folder=build-fuzz/runs/$1 finds=tests/fuzz/finds/$1 status=0
    mkdir -p "$folder/corpus"
    "seed_$1" "$folder/corpus"
    [[ ! -d $finds ]] || cp "$finds"/* "$folder/corpus"
    "build-fuzz/tests/fuzz/fuzz_$1" "$folder/corpus" -max_total_time="$seconds" -timeout=20 \
        -close_fd_mask=1 -artifact_prefix="$folder/" >"$folder/log" 2>&1 || status=$?
    echo "$1: $(grep '^#.* cov: ' "$folder/log" | tail -n 1)"
    ((status == 0)) || echo "$1: FAILED; see $folder/log"
    return $status
}

answer_help "$@"
readers=("${1:-all}") seconds=${2:-600}
[[ ${readers[0]} =~ ^(onnx|plan|suite|journal|all)$ && $seconds =~ ^[1-9][0-9]*$ && $# -le 2 ]] ||
    refuse "expected a reader and a number of seconds; see $script --help"
[[ ${readers[0]} != all ]] || readers=(onnx plan suite journal)

scripts/setup.sh fuzz
configure build-fuzz --preset fuzz >/dev/null
targets=("${readers[@]/#/fuzz_}")
[[ ${readers[*]} != *plan* ]] || targets+=(steptune) # It makes the seeds.
cmake --build build-fuzz --parallel "$(nproc)" --target "${targets[@]}" >&2

jobs=() result=0
for reader in "${readers[@]}"; do
    fuzz "$reader" &
    jobs+=($!)
done
for job in "${jobs[@]}"; do
    wait "$job" || result=1
done
((result == 0))
