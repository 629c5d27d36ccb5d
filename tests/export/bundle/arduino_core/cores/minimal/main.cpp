#include "Arduino.h"

Console Serial;

unsigned long micros()
{
    return 0;
}

void delay(unsigned long)
{
}

int main()
{
    setup();
    loop();
    loop();
}
