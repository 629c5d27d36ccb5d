/* The loops that every backend compiles from one source. Include it after the backend's loops over rows. */
#include "egru_vector_bands.h"
#include "egru_vector_gates.h"
#include "egru_vector_maths.h"

#include "egru_vector_spectra.h"

#include "egru_vector_magnitudes.h"
