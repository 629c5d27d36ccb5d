/* Stands in for MSVC's header, and describes a CPU that has everything. */
#define __cpuid(words, leaf) memset(words, 0xff, 4 * sizeof(int))
#define __cpuidex(words, leaf, subleaf) __cpuid(words, leaf)
#undef _xgetbv
#define _xgetbv(index) 0xff
