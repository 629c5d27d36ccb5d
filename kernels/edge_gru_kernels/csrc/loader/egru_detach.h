/* A detached model holds the start of its file. The header has that part's size, and DATA reaches past it. */
#ifndef EGRU_DETACH_H
#define EGRU_DETACH_H

#include "egru.h"

int egru_is_detached(const egru_model *model);

#endif
