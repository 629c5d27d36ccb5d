/* What the example sketch uses of Arduino, and the macros by which real cores break careless headers. */
#pragma once
#include <stdio.h>

#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define bit(n) (1UL << (n))
#define INPUT 0
#define OUTPUT 1

struct Console {
    void begin(unsigned long)
    {
    }
    void print(const char *text)
    {
        printf("%s", text);
    }
    void print(unsigned long number)
    {
        printf("%lu", number);
    }
    void print(double number, int digits)
    {
        printf("%.*f", digits, number);
    }
    void println(const char *text)
    {
        puts(text);
    }
};

extern Console Serial;
unsigned long micros();
void delay(unsigned long milliseconds);
void setup();
void loop();
