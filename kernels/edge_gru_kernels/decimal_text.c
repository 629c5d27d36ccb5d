/* Writes a table as CSV, each number as "%.9g" would: nine digits give back the same float32.
 * It is part of the extension alone, and several times faster than Python's formatting. */
#include <stdint.h>
#include <string.h>

enum { DIGITS = 9, LEAST_POWER = -46, MOST_POWER = 39 }; /* of ten, on either side of float32's range */

/* The nine digits of a positive number, rounded half to even. The first stands for 10^power. */
static uint32_t leading_digits(double size, const double *scales, int *power)
{
    uint64_t bits;
    memcpy(&bits, &size, sizeof bits);
    *power = (int)((bits >> 52) * 0.30103 - 1023 * 0.30103 - LEAST_POWER) + LEAST_POWER; /* or one too few */
    *power += size * scales[*power - LEAST_POWER] >= 999999999.5;
    double scaled = size * scales[*power - LEAST_POWER];
    uint32_t rounded = (uint32_t)(scaled + 0.5);
    return rounded - scaled == 0.5 ? rounded & ~1u : rounded;
}

static char *write_number(char *out, double value, const double *scales)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    *out = '-';
    out += bits >> 63;
    bits &= UINT64_MAX >> 1;
    memcpy(&value, &bits, sizeof value);
    if (!(value > 1e-45 && value < 1e39)) {
        memcpy(out, value < 1 ? "0  " : value > 1 ? "inf" : "nan", 3);
        return out + (value < 1 ? 1 : 3);
    }
    int power;
    uint32_t number = leading_digits(value, scales, &power);
    int is_plain = power >= -4 && power < DIGITS, whole = is_plain ? power + 1 : 1;
    memcpy(out, "0.000", 5);
    char *first = out + (whole > 0 ? 0 : 1 - whole), *end = first + DIGITS + 1;
    for (int place = DIGITS - 1; place >= 0; place--, number /= 10)
        first[place + (place >= whole)] = (char)('0' + number % 10);
    out[whole > 0 ? whole : 1] = '.';
    while (end[-1] == '0')
        end--;
    end -= end[-1] == '.';
    if (is_plain)
        return end;
    int size = power < 0 ? -power : power;
    const char exponent[4] = {'e', power < 0 ? '-' : '+', (char)('0' + size / 10), (char)('0' + size % 10)};
    memcpy(end, exponent, sizeof exponent);
    return end + sizeof exponent;
}

/* `text` has room for 16 characters a value. Returns how many it got. */
static size_t write_csv(char *text, const double *values, size_t rows, size_t columns)
{
    double scales[MOST_POWER - LEAST_POWER + 1], tens = 1; /* what gives each power nine whole digits */
    for (int power = DIGITS - 1; power >= LEAST_POWER; power--, tens *= 10) {
        scales[power - LEAST_POWER] = tens;
        if (2 * (DIGITS - 1) - power <= MOST_POWER)
            scales[2 * (DIGITS - 1) - power - LEAST_POWER] = 1 / tens;
    }
    char *out = text;
    while (rows--) {
        for (size_t left = columns; left--;) {
            out = write_number(out, *values++, scales);
            *out++ = left ? ',' : '\n';
        }
    }
    return (size_t)(out - text);
}
