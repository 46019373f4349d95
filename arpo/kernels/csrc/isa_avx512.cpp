#include "prelude.h"

#if defined(__x86_64__)
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx512dq,avx512vl,avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512dq,avx512vl,avx2,fma")
#endif

namespace arpo::avx512 {

constexpr int kVectorBytes = 64;
constexpr int kRegisters = 32;
ARPO_INLINE __m512 root(__m512 v) { return _mm512_sqrt_ps(v); }
ARPO_INLINE __m512d root(__m512d v) { return _mm512_sqrt_pd(v); }

#include "routines.h"

}  // namespace arpo::avx512

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
