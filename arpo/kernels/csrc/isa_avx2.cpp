#include "prelude.h"

#if defined(__x86_64__)
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

namespace arpo::avx2 {

constexpr int kVectorBytes = 32;
constexpr int kRegisters = 16;
ARPO_INLINE __m256 root(__m256 v) { return _mm256_sqrt_ps(v); }
ARPO_INLINE __m256d root(__m256d v) { return _mm256_sqrt_pd(v); }

#include "routines.h"

}  // namespace arpo::avx2

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
