/* Which backends this compiler can build. A backend's file compiles to nothing unless it is named here. */
#ifndef EGRU_BACKENDS_H
#define EGRU_BACKENDS_H

#include "egru_backend.h"

/* These pack their weights and read rows' padding, neither of which a lean build allows. */
#if !EGRU_LEAN
#if (defined(__x86_64__) || defined(_M_X64)) && !defined(_M_ARM64EC)
#define EGRU_X86 1
extern const egru_backend egru_avx512_backend, egru_avx2_backend;
#if defined(__GNUC__) && !EGRU_LEAN /* it needs inline assembly */
#define EGRU_CROSSED 1
extern const egru_backend egru_avx512_crossed_backend;
#endif

/* GCC 11 knows AVX-VNNI too, but often comes with an assembler that does not. */
#if defined(__AVXVNNI__) || __clang_major__ >= 13 ||                                                         \
    (!defined(__clang__) && (__GNUC__ >= 12 || _MSC_VER >= 1930))
#define EGRU_AVX_VNNI 1
extern const egru_backend egru_avx_vnni_backend;
#endif
#endif

#if defined(__aarch64__) && defined(__ARM_NEON) || defined(_M_ARM64) || defined(_M_ARM64EC)
#define EGRU_ARM64 1
#endif

/* Debian's 32-bit Arm leaves NEON out by default, but there GCC can add it to single functions. */
#if defined(EGRU_ARM64) || defined(__ARM_NEON) ||                                                            \
    (defined(__arm__) && defined(__linux__) && !defined(__clang__) && __GNUC__ >= 8 &&                       \
     __ARM_ARCH_PROFILE == 'A' && __ARM_FP)
#define EGRU_NEON 1
extern const egru_backend egru_neon_backend;
#endif

#if defined(EGRU_ARM64) &&                                                                                   \
    (defined(__ARM_FEATURE_DOTPROD) || defined(__linux__) || defined(__APPLE__) || defined(_WIN32))
#define EGRU_NEON_DOT 1
extern const egru_backend egru_neon_dot_backend;
#endif

#if defined(__riscv_v) && defined(__clang__) && __clang_major__ >= 16
#define EGRU_RVV 1
extern const egru_backend egru_rvv_backend;
#endif

#ifdef __wasm_simd128__
#define EGRU_WASM 1
extern const egru_backend egru_wasm_backend;
#endif
#endif

#if defined(__GNUC__) && defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M' && EGRU_LEAN
#if defined(__ARM_FEATURE_MVE)
#define EGRU_HELIUM 1
extern const egru_backend egru_helium_backend;
#elif defined(__ARM_FEATURE_DSP)
#define EGRU_DSP 1
extern const egru_backend egru_dsp_backend;
#endif
#endif

#endif
