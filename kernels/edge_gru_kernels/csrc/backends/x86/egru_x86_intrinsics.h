/* The compiler's intrinsics, for instructions that single functions enable. */
#include <immintrin.h>

#include "egru_backends.h"

#ifdef EGRU_GNU
#include <cpuid.h>
#else
#include <intrin.h>
#endif

/* Before release 19, clang-cl declares only those that its command line enables. The order matters. */
#if defined(__clang__) && defined(_MSC_VER)
/* clang-format off */
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <bmi2intrin.h>
#include <avx512fintrin.h>
#include <avx512vlintrin.h>
#include <avx512bwintrin.h>
#include <avx512dqintrin.h>
#include <avx512vnniintrin.h>
#ifdef EGRU_AVX_VNNI
#include <avxvnniintrin.h>
#endif
/* clang-format on */
#endif
