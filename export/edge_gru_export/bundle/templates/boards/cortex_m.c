/* Start-up code for QEMU's Cortex-M boards. Output and the exit status reach the host by semihosting.
 * Firmware for a real board has its own start-up code, and leaves this folder out. */
#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xe000ed88)

#ifdef __cplusplus
extern "C" {
#endif

extern char data_in_flash[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
void initialise_monitor_handles(void);
void __libc_init_array(void);
int program(void) __asm__("main"); /* which C++ may not call by its own name */

void egru_board_reset(void)
{
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    COPROCESSOR_ACCESS |= 0xf << 20;
    __asm__ volatile("dsb\n\tisb" ::: "memory");
#endif
    memcpy(data_start, data_in_flash, (uintptr_t)data_end - (uintptr_t)data_start);
    memset(bss_start, 0, (uintptr_t)bss_end - (uintptr_t)bss_start);
    initialise_monitor_handles();
    __libc_init_array(); /* C++'s global constructors */
    exit(program());
}

static void fault(void)
{
    static const char message[] = "hard fault\n";
    write(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

/* The C and C++ libraries use these three, unseen by link-time optimisation. */
__attribute__((used)) void *__dso_handle;

__attribute__((used)) void _init(void)
{
}

__attribute__((used)) void _fini(void)
{
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {egru_board_reset, fault, fault}};

#ifdef __cplusplus
}
#endif
#else
typedef int only_for_cortex_m;
#endif
