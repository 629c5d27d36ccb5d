/* Counts instructions under QEMU, once in a program. On a board, whose clocks `-icount shift=0` ties to
 * instructions, stop_counting prints the count. Elsewhere, the two calls are marks in the emulator's log. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#define SYSTICK ((volatile uint32_t *)0xe000e010)
enum { CONTROL, RELOAD, VALUE, ON_PROCESSOR_CLOCK = 5, HAS_WRAPPED = 1 << 16, MOST_TICKS = 0xffffff };

static void start_counting(void)
{
    SYSTICK[RELOAD] = MOST_TICKS;
    SYSTICK[VALUE] = 0;
    SYSTICK[CONTROL] = ON_PROCESSOR_CLOCK;
}

/* A loop of known length tells how many instructions make a tick. */
static void stop_counting(void)
{
    enum { TURNS = 1000000 };
    uint32_t stop = SYSTICK[VALUE], turns = TURNS;
    __asm__ volatile(".syntax unified\n1:\n\tsubs %0, #1\n\tbne 1b" : "+l"(turns) : : "cc");
    uint64_t calibration = stop - SYSTICK[VALUE], ticks = MOST_TICKS - stop;
    if (SYSTICK[CONTROL] & HAS_WRAPPED) {
        fputs("there are too many for the board's timer\n", stderr);
        exit(EXIT_FAILURE);
    }
    printf("%lu\n", (unsigned long)(ticks * 2 * TURNS / calibration));
}
#elif defined(__riscv) && !defined(__linux__)
static uint64_t counted_from;

static uint64_t retired(void)
{
    uint32_t low, high; /* by number, since naming these registers needs Zicsr in -march */
    __asm__ volatile(".insn i 0x73, 2, %0, x0, -1022\n\t.insn i 0x73, 2, %1, x0, -894" : "=r"(low), "=r"(high));
    return (uint64_t)high << 32 | low;
}

static void start_counting(void)
{
    counted_from = retired();
}

static void stop_counting(void)
{
    printf("%.0f\n", (double)(retired() - counted_from));
}
#else
static volatile int is_counting;

__attribute__((noinline)) void start_counting(void)
{
    is_counting = 1;
}

__attribute__((noinline)) void stop_counting(void)
{
    is_counting = 0;
}
#endif
