/* Copies each step's result into the next row of an array, since NumPy takes longer to make a new one than a
 * small model takes to run. It is part of the extension alone. */
#include <string.h>

/* Returns the row that it filled, counting down. With none left, it returns -1 less the status. */
static int run_into_row(result_rows *to)
{
    egru_status status = egru_run_prepared(to->prepared);
    if (status || !to->left)
        return -1 - (int)status;
    memcpy(to->rows + --to->left * to->row_size, to->result, to->row_size);
    return (int)to->left;
}
