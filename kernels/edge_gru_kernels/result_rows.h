typedef struct result_rows {
    egru_prepared *prepared;
    const char *result;
    char *rows;
    size_t row_size;
    size_t left;
} result_rows;

static int run_into_row(result_rows *to);
