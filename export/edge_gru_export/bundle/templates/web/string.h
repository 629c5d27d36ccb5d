/* All that the runtime wants of a C library, so that any Clang with lld can build it for WebAssembly. */
#pragma once
#include <stddef.h>

#define memcpy __builtin_memcpy
#define memmove __builtin_memmove
#define memset __builtin_memset

static inline int memcmp(const void *first, const void *second, size_t size)
{
    const unsigned char *a = first, *b = second;
    for (; size && *a == *b; size--)
        a++, b++;
    return size ? *a - *b : 0;
}

static inline size_t strlen(const char *text)
{
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}

static inline int strcmp(const char *a, const char *b)
{
    return memcmp(a, b, strlen(a) + 1);
}
