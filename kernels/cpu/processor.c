/* The processor's name, and the table of instruction sets. */
#include "kernels/cpu/processor.h"

#include "core/base/pool.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

extern const st_simd st_simd_avx512_bf16, st_simd_avx512, st_simd_avx2, st_simd_portable;

const st_simd *st_processor_simd(int index) {
#if defined(__x86_64__)
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    bool pairs = avx512 && __builtin_cpu_supports("avx512bf16");
    /* AMD's dot product of bf16 has twice the rate of its float32, but Intel's has half. */
    bool fast_pairs = __builtin_cpu_is("amd");
#endif
    const struct {
        const st_simd *simd;
        bool usable;
    } sets[] = {
#if defined(__x86_64__)
        {&st_simd_avx512_bf16, pairs && fast_pairs},
        {&st_simd_avx512, avx512},
        {&st_simd_avx512_bf16, pairs && !fast_pairs},
        {&st_simd_avx2, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")},
#endif
        {&st_simd_portable, true},
    };
    for (int i = 0; i < ST_COUNT(sets); i++)
        if (sets[i].usable && index-- == 0)
            return sets[i].simd;
    return NULL;
}

int64_t st_processor_cache_bytes(void) {
    enum { GUESS = 512 << 10 };
    long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return bytes > 0 ? bytes : GUESS;
}

void st_processor_name(char *name, size_t capacity) {
    /* Arm's /proc/cpuinfo names no model. */
    struct utsname system;
    snprintf(name, capacity, "%s CPU", uname(&system) == 0 ? system.machine : "unknown");
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        const char *value = strstr(line, ": ");
        if (value && strncmp(line, "model name", strlen("model name")) == 0) {
            snprintf(name, capacity, "%.*s", (int)strcspn(value + 2, "\n"), value + 2);
            break;
        }
    }
    fclose(file);
}
