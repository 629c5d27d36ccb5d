/* The operands of both VNNI backends. The instruction wants unsigned bytes, so numbers are raised. */
enum { COLUMN_STEP = 4, ROW_RUN = 4, TERMS = 3 };
#define OPERAND_RAISE 32768
#define BYTE_RAISE 128

/* Each four of these sixteen numbers become their low bytes, then their high bytes. */
EGRU_TARGET static inline void store_split(int16_t *to, __m256i shorts)
{
    __m256i low_then_high =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15));
    _mm256_storeu_si256(
        (__m256i *)to,
        _mm256_shuffle_epi8(_mm256_xor_si256(shorts, _mm256_set1_epi16(INT16_MIN)), low_then_high));
}
