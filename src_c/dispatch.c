/* Compiled for the baseline, so that it can ask the processor what else it runs. */
#include "primitives.h"

#define OFFER(isa)                                                          \
    do {                                                                    \
        extern const fl_primitives fl_##isa##_32, fl_##isa##_64;            \
        sets[count++] = (fl_instruction_set){#isa, &fl_##isa##_32, &fl_##isa##_64}; \
    } while (0)

int fl_supported(fl_instruction_set sets[FL_MAX_INSTRUCTION_SETS]) {
    int count = 0;
#if defined(__aarch64__)
    OFFER(neon); /* Part of the architecture, so it is also the baseline. */
#else
    OFFER(baseline);
#endif
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) OFFER(avx2);
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        OFFER(avx512);
#endif
    return count;
}
