/* Which backends this compiler can build. A backend's file compiles to nothing unless it is named here. */
#ifndef EGRU_BACKENDS_H
#define EGRU_BACKENDS_H

#include "egru_backend.h"

#if (defined(__x86_64__) || defined(_M_X64)) && !defined(_M_ARM64EC)
#define EGRU_X86 1
extern const egru_backend egru_avx512_backend, egru_avx2_backend;
#endif

#endif
