/* Loads the second library of NVRTC, NVIDIA's run-time compiler, in which it keeps its headers.
 * NVRTC opens that by name alone, so it does not find it in a toolkit which only the module's run
 * path leads to, such as a conda environment. */
#pragma once

/* Loads it for good, from NVRTC's own folder. That serves cuDNN too, which compiles its attention.
 * If it is not there, NVRTC may still find it, or will name it. */
void st_cuda_load_nvrtc_builtins(void);
