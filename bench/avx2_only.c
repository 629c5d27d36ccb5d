/* Hides AVX-512 and VNNI from one process, so that every runtime in it takes its AVX2 path. It needs Linux,
 * and a CPU with the flag `cpuid_fault`.
 *
 *     cc -shared -fPIC bench/avx2_only.c -o avx2_only.so
 *     LD_PRELOAD=./avx2_only.so python bench/speed.py race
 */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static const unsigned char CPUID[] = {0x0f, 0xa2};

/* Of leaf 7, in each of its first two subleaves: the bits of eax to edx for AVX-512, AMX, AVX10 and VNNI. */
static const unsigned HIDDEN[2][4] = {{0, 0xdc230000, 0x5842, 0x03c0010c}, {0x00a00030, 0, 0, 0xffffffff}};

static void answer_cpuid(int number, siginfo_t *cause, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (cause->si_code != SI_KERNEL || memcmp((void *)registers[REG_RIP], CPUID, sizeof CPUID)) {
        signal(number, SIG_DFL);
        return;
    }
    unsigned leaf = (unsigned)registers[REG_RAX], subleaf = (unsigned)registers[REG_RCX], found[4];
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, subleaf, found[0], found[1], found[2], found[3]);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    const int places[] = {REG_RAX, REG_RBX, REG_RCX, REG_RDX};
    for (int i = 0; i < 4; i++)
        registers[places[i]] = found[i] & ~(leaf == 7 && subleaf < 2 ? HIDDEN[subleaf][i] : 0);
    registers[REG_RIP] += sizeof CPUID;
}

__attribute__((constructor)) static void trap_cpuid(void)
{
    unsetenv("LD_PRELOAD"); /* the benchmark's compiler has a handler of its own */
    struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSEGV, &action, NULL) || syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0)) {
        perror("This machine cannot trap CPUID");
        exit(1);
    }
}
