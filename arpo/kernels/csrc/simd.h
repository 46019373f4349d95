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
ARPO_INLINE int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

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

// Lane l of the result is lane Pick::from(l) of a and b set end to end.
template <class T, class Pick, int... kLane>
ARPO_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pick::from(kLane)...);
#else
  return __builtin_shuffle(a, b, Vec<Bits<T>>{Pick::from(kLane)...});
#endif
}
template <class T, class Pick>
ARPO_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b) {
  return shuffle<T, Pick>(a, b, std::make_integer_sequence<int, kLanes<T>>{});
}

// Shuffles are cheapest within a group of 16 bytes, or where they move whole groups.
template <class T>
constexpr int kGroup = 16 / sizeof(T);

// Within each group, interleaves the first (kHalf = 0) or the second halves of a and b.
template <class T, int kHalf>
struct Zip {
  static constexpr int from(int lane) {
    const int place = lane % kGroup<T>;
    return lane - place + kHalf * kGroup<T> / 2 + place / 2 + place % 2 * kLanes<T>;
  }
};

// Interleaves the even (kOdd = 0) or the odd runs of kRun lanes of a and b.
template <class T, int kRun, int kOdd>
struct Runs {
  static constexpr int from(int lane) { return lane + kOdd * kRun + (lane & kRun ? kLanes<T> - kRun : 0); }
};

template <class T, int kRun = kLanes<T> / 2>
ARPO_INLINE T sum_lanes(Vec<T> v) {
  if constexpr (kRun == 0)
    return v[0];
  else
    return sum_lanes<T, kRun / 2>(v + shuffle<T, Runs<T, kRun, 1>>(v, v));
}

// Lane r of the result is the sum of the lanes of v[r], for kLanes vectors. It overwrites them.
template <class T, int kRun = kLanes<T> / 2>
ARPO_INLINE Vec<T> sum_each(Vec<T>* v) {
  if constexpr (kRun == 0) {
    return v[0];
  } else {
    ARPO_UNROLL for (int r = 0; r < kRun; ++r)
      v[r] = shuffle<T, Runs<T, kRun, 0>>(v[r], v[r + kRun]) + shuffle<T, Runs<T, kRun, 1>>(v[r], v[r + kRun]);
    return sum_each<T, kRun / 2>(v);
  }
}

// Transposes a block as a matrix of squares of kRun x kRun, and then of larger ones.
template <class T, int kRun>
ARPO_INLINE void transpose_squares(Vec<T> (&block)[kLanes<T>]) {
  if constexpr (kRun < kLanes<T>) {
    ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) {
      if (r & kRun) continue;
      const Vec<T> upper = block[r], lower = block[r + kRun];
      block[r] = shuffle<T, Runs<T, kRun, 0>>(upper, lower);
      block[r + kRun] = shuffle<T, Runs<T, kRun, 1>>(upper, lower);
    }
    transpose_squares<T, 2 * kRun>(block);
  }
}

template <class T>
ARPO_INLINE void transpose(Vec<T> (&block)[kLanes<T>]) {
  // Zips transpose the inside of each square of kGroup x kGroup.
  ARPO_UNROLL for (int step = 1; step < kGroup<T>; step *= 2) {
    Vec<T> next[kLanes<T>];
    ARPO_UNROLL for (int r = 0; r < kLanes<T>; r += 2) {
      const int source = r - r % kGroup<T> / 2;
      next[r] = shuffle<T, Zip<T, 0>>(block[source], block[source + kGroup<T> / 2]);
      next[r + 1] = shuffle<T, Zip<T, 1>>(block[source], block[source + kGroup<T> / 2]);
    }
    ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) block[r] = next[r];
  }
  transpose_squares<T, kGroup<T>>(block);
}

// The larger of |a| and `largest`, or NaN if either is. Such floats sort as their bits do.
template <class T>
ARPO_INLINE Vec<T> larger_magnitude(Vec<T> largest, Vec<T> a) {
  return (Vec<T>)most((Vec<Bits<T>>)largest, (Vec<Bits<T>>)a & std::numeric_limits<Bits<T>>::max());
}

constexpr double kLn2 = 0.693147180559945309417;

// The coefficient of t^k in a polynomial for 2^t, from -1/2 to 1/2. For float64 that is Taylor's
// series. For float32 it is a minimax fit, with a relative error below 1e-7.
template <class T>
constexpr T exp2_coefficient(int k) {
  constexpr double kFitted[] = {1, 0.693146978, 0.240222421, 0.0555073375, 0.00967151358, 0.00132647285};
  if (sizeof(T) == 4) return T(kFitted[k]);
  double coefficient = 1;
  for (int factor = 1; factor <= k; ++factor) coefficient *= kLn2 / factor;
  return T(coefficient);
}

// Replaces each t <= 0 with 2^t, to rounding error. It underflows to exactly 0, and NaN stays NaN.
// Each step waits for the one before, so several vectors take their steps together.
template <class T, int kCount>
ARPO_INLINE void exp2_negative(Vec<T> (&t)[kCount]) {
  typedef std::make_unsigned_t<Bits<T>> Unsigned;
  constexpr int kMantissa = std::numeric_limits<T>::digits - 1;
  constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
  constexpr int kDegree = sizeof(T) == 4 ? 5 : 13;
  // Adding this rounds t to a whole number, and leaves its biased exponent in the low bits.
  constexpr T kRounder = T(3 * (int64_t(1) << (kMantissa - 1)) + kBias);
  Vec<T> rounded[kCount], series[kCount];
  ARPO_UNROLL for (int c = 0; c < kCount; ++c) {
    t[c] = t[c] < T(-kBias) ? splat(T(-kBias)) : t[c];
    rounded[c] = t[c] + kRounder;
    t[c] -= rounded[c] - kRounder;
    series[c] = splat(exp2_coefficient<T>(kDegree));
  }
  ARPO_UNROLL for (int k = kDegree - 1; k >= 0; --k)
    ARPO_UNROLL for (int c = 0; c < kCount; ++c) series[c] = series[c] * t[c] + exp2_coefficient<T>(k);
  ARPO_UNROLL for (int c = 0; c < kCount; ++c) t[c] = series[c] * (Vec<T>)((Vec<Unsigned>)rounded[c] << kMantissa);
}
template <class T>
ARPO_INLINE Vec<T> exp2_negative(Vec<T> t) {
  Vec<T> one[] = {t};
  exp2_negative<T>(one);
  return one[0];
}
