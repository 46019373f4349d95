// Register-blocked products. A panel holds a tile of points by feature: panel[k * kTile + i] is
// feature k of point i. Vectors always run along points, so one feature is as efficient as many.

constexpr int kBlockVectors = kRegisters / 8;

// Covers rows x columns with the largest register blocks that fit, and calls
// Op::block<rows, vectors>(row, column) on each. Columns are rounded up to whole vectors.
template <class T, int kRows, int kVectors, class Op>
ARPO_INLINE void cover_rows(const Op& op, int row, int rows, int column) {
  for (; row + kRows <= rows; row += kRows) op.template block<kRows, kVectors>(row, column);
  if constexpr (kRows > 1) cover_rows<T, (kRows > 4 ? 4 : kRows - 1), kVectors>(op, row, rows, column);
}
template <class T, int kRows, int kVectors = kBlockVectors, class Op>
ARPO_INLINE void cover(const Op& op, int rows, int columns, int column = 0) {
  for (; column + (kVectors - 1) * kLanes<T> < columns; column += kVectors * kLanes<T>)
    cover_rows<T, kRows, kVectors>(op, 0, rows, column);
  if constexpr (kVectors > 1) cover<T, kRows, kVectors / 2>(op, rows, columns, column);
}

#define ARPO_EACH(r, v)                        \
  ARPO_UNROLL for (int r = 0; r < kRows; ++r) \
  ARPO_UNROLL for (int v = 0; v < kVectors; ++v)

// out[i][j] = (or +=) the sum over k of a[k][i] * b[k][j], or of (a[k][i] - b[k][j])^2.
template <class T, bool kDifferences>
struct PairSums {
  const T *a, *b;
  int depth;
  bool accumulate;
  T* out;

  template <int kRows, int kVectors>
  ARPO_INLINE void block(int row, int column) const {
    Vec<T> sums[kRows][kVectors];
    ARPO_EACH(r, v) sums[r][v] = Vec<T>{};
    const T *left = a + row, *right = b + column;
    for (int k = 0; k < depth; ++k, left += kTile, right += kTile) {
      ARPO_EACH(r, v) {
        const Vec<T> p = splat(left[r]), q = load(right + v * kLanes<T>);
        if constexpr (kDifferences)
          sums[r][v] += (p - q) * (p - q);
        else
          sums[r][v] += p * q;
      }
    }
    T* corner = out + row * kTile + column;
    if (accumulate) ARPO_EACH(r, v) sums[r][v] += load(corner + r * kTile + v * kLanes<T>);
    ARPO_EACH(r, v) store(corner + r * kTile + v * kLanes<T>, sums[r][v]);
  }
};

template <class T, bool kDifferences>
__attribute__((noinline)) void pair_sums(const T* a, int rows, const T* b, int columns, int64_t width, T* out) {
  // Short runs of features stay in the first-level cache, and lose less to rounding.
  constexpr int kDepth = 64;
  for (int64_t k = 0; k == 0 || k < width; k += kDepth) {
    const int depth = int(least<int64_t>(kDepth, width - k));
    const PairSums<T, kDifferences> op{a + k * kTile, b + k * kTile, depth, k > 0, out};
    cover<T, kDifferences ? 4 : 6>(op, rows, columns);
  }
}

// grad[k][j] += the sum over i of weights[i][j] * (b[k][j] - a[k][i]).
template <class T, bool kDifferences>
struct Pull {
  const T *a, *b, *weights, *column_sums;
  int depth;
  T* grad;

  template <int kRows, int kVectors>
  ARPO_INLINE void block(int row, int column) const {
    Vec<T> sums[kRows][kVectors];
    ARPO_EACH(r, v) sums[r][v] = Vec<T>{};
    const int64_t corner = int64_t(row) * kTile + column;
    const T *left = a + int64_t(row) * kTile, *right = weights + column;
    for (int i = 0; i < depth; ++i, ++left, right += kTile) {
      ARPO_EACH(r, v) {
        Vec<T> p = splat(left[r * kTile]);
        if constexpr (kDifferences) p -= load(b + corner + r * kTile + v * kLanes<T>);
        sums[r][v] += p * load(right + v * kLanes<T>);
      }
    }
    ARPO_EACH(r, v) {
      const int64_t at = corner + r * kTile + v * kLanes<T>;
      if constexpr (!kDifferences) sums[r][v] -= load(b + at) * load(column_sums + column + v * kLanes<T>);
      store(grad + at, load(grad + at) - sums[r][v]);
    }
  }
};

template <class T, bool kDifferences>
__attribute__((noinline)) void pull(const T* a, int rows, const T* b, int columns, int64_t width, const T* weights, T* grad) {
  alignas(64) T column_sums[kTile];
  if constexpr (!kDifferences) {
    constexpr int kVectors = kTile / kLanes<T>;
    Vec<T> sums[kVectors] = {};
    for (int i = 0; i < rows; ++i)
      ARPO_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] += load(weights + i * kTile + v * kLanes<T>);
    for (int v = 0; v < kVectors; ++v) store(column_sums + v * kLanes<T>, sums[v]);
  }
  const Pull<T, kDifferences> op{a, b, weights, column_sums, rows, grad};
  cover<T, kDifferences ? 3 : 6>(op, int(width), columns);
}

template <class T>
void transpose_tile(const T* tile, int rows, int columns, T* out) {
  for (int i = 0; i < rows; i += kLanes<T>)
    for (int j = 0; j < columns; j += kLanes<T>) {
      Vec<T> block[kLanes<T>];
      ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) block[r] = load(tile + (i + r) * kTile + j);
      transpose<T>(block);
      ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) store(out + (j + r) * kTile + i, block[r]);
    }
}
