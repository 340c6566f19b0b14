steptune_folder(strategies USES core kernels suite)
# A fused multiply-add rounds differently, and a solver's seed must give one plan on every machine.
target_compile_options(steptune_strategies PRIVATE -ffp-contract=off)
