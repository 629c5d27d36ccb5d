/* The VNNI backend in the file BACKEND on any x86-64 CPU, through SIMDe. It is compiled as MSVC would see it,
 * which leaves out the target attributes and inline assembly. */
#include <immintrin.h>

#undef __GNUC__
#define _MSC_VER 1930
#define __forceinline inline
#define __declspec(attribute)

#include BACKEND

#if EGRU_LANES == 16
/* The rest of the runtime, which GCC sees as itself, lists this one too. It is made of assembly. */
static int never(void)
{
    return 0;
}

const egru_backend egru_avx512_crossed_backend = SIMD_BACKEND("avx512-vnni", never);
#endif
