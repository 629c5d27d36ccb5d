/* The VNNI backend in the file BACKEND on any x86-64 CPU, through SIMDe. It is compiled as MSVC would see it,
 * which leaves out the target attributes and inline assembly. */
#include <immintrin.h>

#undef __GNUC__
#define _MSC_VER 1930
#define __forceinline inline
#define __declspec(attribute)

#include BACKEND
