#include "prelude.h"

namespace arpo::portable {

constexpr int kVectorBytes = 16;
#if defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class V>
ARPO_INLINE V root(V v) {
  for (size_t lane = 0; lane < sizeof(v) / sizeof(v[0]); ++lane) v[lane] = std::sqrt(v[lane]);
  return v;
}

#include "routines.h"

}  // namespace arpo::portable
