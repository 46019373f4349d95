// Included before an instruction set is switched on, so that no library code is built for it.
#pragma once
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <new>
#include <type_traits>
#include <utility>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "api.h"
#include "runtime.h"

#define ARPO_INLINE inline __attribute__((always_inline))
#define ARPO_UNROLL _Pragma("GCC unroll 16")
