/* Compiled for the baseline, so that it can ask the processor what else it runs.
 * setup.py chooses the other sets, and lists them in FL_X86_SETS. */
#include "primitives.h"

#define OFFER(isa)                                                                  \
    {                                                                               \
        extern const fl_primitives fl_##isa##_32, fl_##isa##_64;                    \
        sets[count++] = (fl_instruction_set){#isa, &fl_##isa##_32, &fl_##isa##_64}; \
    }

#if defined(__x86_64__) && defined(FL_X86_SETS)
#include <cpuid.h>

#define OFFER_IF(isa, features, vector_bits) \
    if (can_run(features, vector_bits)) OFFER(isa)

/* The processor must have FMA and these features, and the system must save such vectors. */
static int can_run(unsigned features, int vector_bits) {
    const unsigned basics = bit_OSXSAVE | bit_AVX | bit_FMA;
    const unsigned registers = vector_bits > 256 ? 0xE6 : 0x06; /* Their bits in XCR0. */
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basics) != basics) return 0;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if ((a & registers) != registers) return 0;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & features) == features;
}
#else
#undef FL_X86_SETS
#define FL_X86_SETS
#endif

int fl_supported(fl_instruction_set sets[FL_MAX_INSTRUCTION_SETS]) {
    int count = 0;
    OFFER(baseline)
    FL_X86_SETS
    return count;
}
