/* Which operations are compiled in. A bundle replaces this file, so that the others cost no flash. */
#ifndef EGRU_CONFIG_H
#define EGRU_CONFIG_H

#define EGRU_COMPILED_OPS UINT64_MAX /* bit n stands for the egru_code n */
#define EGRU_WITH_TAP 1
#define EGRU_EACH_COMMON_WIDTH(does) /* of matrices, for which RISC-V gets loops of their own */

#endif
