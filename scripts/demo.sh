#!/usr/bin/env bash
# Installs what building needs, builds steptune, and tunes a small transformer on two ranks.
# With the CUDA toolkit, cuDNN and NCCL it builds the CUDA module too. If there is a GPU as well, it
# tunes GPT-2 small in bf16 instead, on two GPUs or on the only one.
#
#   scripts/demo.sh
#
# The results go to build/demo.h5, replacing those of an earlier demo.

# shellcheck source=scripts/common.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/common.sh"

answer_help "$@"
(($# == 0)) || refuse "takes no arguments"

results=build/demo.h5

scripts/setup.sh build
say "Building"
build_program
if [[ $(cmake --build build --target help) == *steptune_cuda* ]]; then
    say "Building the CUDA module"
    cmake --build build --target steptune_cuda --parallel "$(nproc)" ||
        refuse "the CUDA module did not build; to go without it: cmake -B build -DSTEPTUNE_CUDA=OFF"
fi

# Both ranks are on this machine and talk through shared memory. Containers often forbid the
# system call that single-copy transfers use.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
mpirun=(mpirun --oversubscribe)
((EUID != 0)) || mpirun+=(--allow-run-as-root)

ranks=2
if build/steptune plan mlp --device cuda &>/dev/null; then
    # Ranks that would share a GPU are refused.
    "${mpirun[@]}" -np 2 build/steptune run mlp:batch=2 --device cuda --warmup 0 --steps 1 \
        </dev/null &>/dev/null || ranks=1
    workload=("gpt:layers=12,width=768,heads=12,seq=1024,batch=8,vocab=50257,tanh=1" --device cuda
        --set precision=bf16 --budget 50% --time-limit 2m)
else # Without --device, steptune says why it cannot use a GPU.
    workload=("gpt:layers=4,width=128,heads=4,seq=64,batch=8,vocab=512" --budget 70%)
fi
mpirun+=(-np "$ranks")
tune=(build/steptune tune "${workload[@]}" -o "$results" --force)

say "${mpirun[*]} ${tune[*]}"
"${mpirun[@]}" "${tune[@]}" </dev/null

cat <<END

Next, from $PWD:

  See the ranking again     build/steptune show $results
  See it with charts        build/steptune report $results -o build/demo.html
  See where memory goes     build/steptune inspect resnet18
  Tune your own model       ${mpirun[*]} build/steptune tune model.onnx --budget 70% -o run.h5

docs/reference/usage.md has every command and option.
END
