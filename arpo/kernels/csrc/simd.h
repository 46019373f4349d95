// Vectors of the widest size that the instruction set has, in the compiler's own notation.

template <class T>
struct VectorOf {
  typedef T type __attribute__((vector_size(kVectorBytes)));
  typedef T unaligned __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
};
template <class T>
using Vec = typename VectorOf<T>::type;
template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
ARPO_INLINE T least(T a, T b) { return b < a ? b : a; }
template <class T>
ARPO_INLINE T most(T a, T b) { return a < b ? b : a; }
ARPO_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <class T>
ARPO_INLINE Vec<T> splat(T value) { return value - Vec<T>{}; }
template <class T>
ARPO_INLINE Vec<T> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T>::unaligned*>(from);
}
template <class T>
ARPO_INLINE void store(T* to, Vec<T> v) {
  *reinterpret_cast<typename VectorOf<T>::unaligned*>(to) = v;
}

// These two touch only the first `count` values in memory. Lanes beyond them load as zero.
template <class T>
ARPO_INLINE Vec<T> load(const T* from, int64_t count) {
  if (count >= kLanes<T>) return load(from);
  T padded[kLanes<T>] = {};
  for (int lane = 0; lane < count; ++lane) padded[lane] = from[lane];
  return load(padded);
}
template <class T>
ARPO_INLINE void store(T* to, Vec<T> v, int64_t count) {
  if (count >= kLanes<T>) return store(to, v);
  for (int lane = 0; lane < count; ++lane) to[lane] = v[lane];
}

template <class T>
ARPO_INLINE Vec<T> lane_numbers() {
  Vec<T> numbers{};
  ARPO_UNROLL for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers;
}

// Interleaves the first (kHalf = 0) or second halves of a and b.
template <class T, int kHalf, int... kLane>
ARPO_INLINE Vec<T> zip(Vec<T> a, Vec<T> b, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (kHalf * kLanes<T> / 2 + kLane / 2 + kLane % 2 * kLanes<T>)...);
#else
  return __builtin_shuffle(a, b, Vec<Bits<T>>{(kHalf * kLanes<T> / 2 + kLane / 2 + kLane % 2 * kLanes<T>)...});
#endif
}
template <class T, int kHalf>
ARPO_INLINE Vec<T> zip(Vec<T> a, Vec<T> b) {
  return zip<T, kHalf>(a, b, std::make_integer_sequence<int, kLanes<T>>{});
}

template <class T>
ARPO_INLINE T sum_lanes(Vec<T> v) {
  ARPO_UNROLL for (int step = 1; step < kLanes<T>; step *= 2) v = zip<T, 0>(v, v) + zip<T, 1>(v, v);
  return v[0];
}

template <class T>
ARPO_INLINE void transpose(Vec<T> (&block)[kLanes<T>]) {
  constexpr int kHalf = kLanes<T> / 2;
  ARPO_UNROLL for (int step = 1; step < kLanes<T>; step *= 2) {
    Vec<T> next[kLanes<T>];
    ARPO_UNROLL for (int i = 0; i < kHalf; ++i) {
      next[2 * i] = zip<T, 0>(block[i], block[i + kHalf]);
      next[2 * i + 1] = zip<T, 1>(block[i], block[i + kHalf]);
    }
    ARPO_UNROLL for (int i = 0; i < kLanes<T>; ++i) block[i] = next[i];
  }
}

constexpr double kLn2 = 0.693147180559945309417;

// 2^t for t <= 0, to rounding error. It underflows to exactly 0, and NaN stays NaN.
template <class T>
ARPO_INLINE Vec<T> exp2_negative(Vec<T> t) {
  constexpr int kMantissa = std::numeric_limits<T>::digits - 1;
  constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
  constexpr int kDegree = sizeof(T) == 4 ? 7 : 13;
  // Adding this rounds t to a whole number, and leaves its biased exponent in the low bits.
  constexpr T kRounder = T(3 * (int64_t(1) << (kMantissa - 1)) + kBias);
  t = t < T(-kBias) ? splat(T(-kBias)) : t;
  const Vec<T> rounded = t + kRounder;
  const Vec<T> rest = t - (rounded - kRounder);
  double coefficient = 1;
  ARPO_UNROLL for (int k = 1; k <= kDegree; ++k) coefficient *= kLn2 / k;
  Vec<T> series = splat(T(coefficient));
  ARPO_UNROLL for (int k = kDegree; k >= 1; --k) {
    coefficient *= k / kLn2;
    series = series * rest + (k == 1 ? T(1) : T(coefficient));
  }
  typedef std::make_unsigned_t<Bits<T>> Unsigned;
  return series * (Vec<T>)((Vec<Unsigned>)rounded << kMantissa);
}
