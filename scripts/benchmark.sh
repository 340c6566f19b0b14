#!/usr/bin/env bash
# Builds steptune and runs a benchmark, installing what it needs.
#
#   scripts/benchmark.sh all
#   scripts/benchmark.sh speed [ROW...] [--python PYTHON] [--rounds N] [--steps N]
#   scripts/benchmark.sh memory [MODEL...] [--threads N] [--budget SIZE]
#   scripts/benchmark.sh budgets [MODEL...] [--rounds N] [--steps N]
#   scripts/benchmark.sh bf16 [MODEL...] [--cases FOLDER] [--rounds N]
#   scripts/benchmark.sh search [MODEL...] [--budget SIZE] [--rounds N]
#   scripts/benchmark.sh noise [SEEDS]
#   scripts/benchmark.sh compare [--busy N] [--slower N]
#   scripts/benchmark.sh scale
#   scripts/benchmark.sh solver [DIRECTORY [SEED]]
#   scripts/benchmark.sh planning [SHAPE...] [--nodes N...] [--set KNOB=VALUE...]
#   scripts/benchmark.sh packing [--shared FOLDER] [--effort N]
#   scripts/benchmark.sh torch [--rounds N] [--threads N] [--compile]
#   scripts/benchmark.sh graphs PART [--models MODEL...] [--rounds N]
#   scripts/benchmark.sh finetune [--budget SIZE] [--steps N] [--set KNOB=VALUE...]
#   scripts/benchmark.sh fit [accuracy|large]
#   scripts/benchmark.sh sharding
#   scripts/benchmark.sh tutorial [--wheel FILE]
#
#   all     every figure of docs/performance.md, one benchmark after another. It takes over an hour
#   speed   every target for speed, against PyTorch. That is installed into
#           .venv-torch (several GB), unless --python names an interpreter that has it
#   memory  planned against measured peak memory, for each memory strategy
#   budgets memory and step time of checkpoint=solver, against no budget and the other strategies
#   bf16    its gradients' error against autocast's, and its memory and time against fp32's
#   search  the race against exhaustive search, on two ranks
#   noise   the race's picks, steps and intervals under each kind of simulated noise; 200 seeds
#   compare its false alarms beside a busy neighbour, and the slowdowns that it finds without one
#   scale   rank 0's time and memory for 10,000 to 100,000 trials on simulated ranks
#   solver  extra compute and time of the solver, on the public graphs in DIRECTORY
#           (../shared/remat-graphs) and on training graphs
#   planning  time and memory of `inspect` and `plan`, on 7B decoders and on 50,000 nodes
#   packing   the arena against the live peak, on models and on public traces
#   torch   a plan tuned in PyTorch against checkpointing every block, and whether PyTorch ranks
#           plans as steptune's own executor does
#   graphs  checkpoint=solver and chunked_loss in PyTorch, against its own ways to save memory.
#           PART is budget, compiled, blocks, chunks or deep
#   finetune  python/examples/finetune.py, tuned on two ranks and trained with and without its plan
#   fit     its predicted peaks against those of real ranks, and its time for a 7B model
#   sharding  a Llama above the budget, tuned on two and four ranks, and trained under torchrun
#   tutorial  the time of each of its commands, in a fresh virtual environment with the wheel

caller=$PWD
# shellcheck source=scripts/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

answer_help "$@"
[[ ${1:-} =~ ^(all|speed|memory|budgets|bf16|search|noise|compare|scale|solver|planning|packing|torch|graphs|finetune|fit|sharding|tutorial)$ ]] || refuse "expected the name of a benchmark; see $script --help"
answer_help "${@:2}"

if [[ $1 == all ]]; then
    runs=(
        'speed gpt budget profile --rounds 15' 'speed resnet18 llama bert mobilenet overhead profile'
        tutorial memory
        'budgets --steps 1' bf16 'graphs chunks' 'graphs budget --models gpt llama bert' 'graphs deep'
        sharding fit solver noise scale 'packing --effort 20'
        'planning --nodes 50000 --set checkpoint=none' compare
    )
    status=0
    for run in "${runs[@]}"; do
        read -ra words <<<"$run"
        began=$SECONDS
        printf '\n## %s\n\n' "$run"
        scripts/benchmark.sh "${words[@]}" || status=1
        printf '\nIt took %d s.\n' $((SECONDS - began))
    done
    exit "$status"
fi

if [[ $1 == scale ]]; then
    scripts/setup.sh test
    build_preset release >&2
    exec build/benchmark_scale "build/scale-$$.h5"
fi

if [[ $1 == noise ]]; then
    scripts/setup.sh test
    build_preset release >&2
    STEPTUNE_SEEDS=${2:-200} CK_RUN_CASE=the_race_finds_the_best_and_knows_how_sure_it_is \
        exec build/tests/test_harness
fi

if [[ $1 == solver ]]; then
    scripts/setup.sh test
    build_preset release >&2
    root=$PWD
    cd "$caller"
    exec "$root/build/benchmark_solver" "${2:-$root/../shared/remat-graphs}" "${@:3}"
fi

python=python3
name=$1
if [[ $1 == planning ]]; then
    scripts/setup.sh test # For the onnx package.
    python=$PWD/.venv/bin/python
elif [[ $1 == speed ]]; then
    scripts/setup.sh test
    [[ " $* " == *" --python"[\ =]* ]] || scripts/setup.sh benchmarks
    build_preset release >&2 # For benchmark_stepper and benchmark_gemm_rate.
elif [[ $1 == torch || $1 =~ ^(graphs|finetune|fit|sharding|tutorial)$ ]]; then
    scripts/setup.sh build
    scripts/setup.sh pytorch
    python=$PWD/.venv-pytorch/bin/python
    declare -A files=([torch]=torch_tuning [graphs]=torch_solver [finetune]=fine_tuning)
    name=${files[$1]:-$1}
    export PYTHONPATH=$PWD/python:$PWD/python/examples:$PWD/tests/tools${PYTHONPATH:+:$PYTHONPATH}
elif [[ $1 == bf16 ]]; then
    scripts/setup.sh test
    scripts/setup.sh pytorch
    build_preset release >&2 # For benchmark_stepper.
    python=$PWD/.venv-pytorch/bin/python
    export PYTHONPATH=$PWD/tests/tools${PYTHONPATH:+:$PYTHONPATH}
elif [[ $1 == packing || $1 == search ]]; then
    scripts/setup.sh test
    build_preset release >&2 # For benchmark_pack_trace and benchmark_stepper.
else
    scripts/setup.sh build
fi
build_program >&2

benchmark=$PWD/benchmarks/$name.py
cd "$caller" # Paths among the arguments are the caller's.
exec "$python" "$benchmark" "${@:2}"
