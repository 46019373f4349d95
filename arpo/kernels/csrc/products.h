// Register-blocked products. A panel holds a tile of points by feature: panel[k * kTile + i] is
// feature k of point i. Its vectors run along points, so one feature is as efficient as many.

constexpr int kBlockVectors = kRegisters / 8;

// Covers rows x columns with the largest register blocks that fit, and calls
// Op::block<rows, vectors>(row, column) on each. Columns are rounded up to whole vectors.
// With `lower`, it leaves out the blocks that lie above the diagonal.
template <class T, int kRows, int kVectors, class Op>
ARPO_INLINE void cover_strip(const Op& op, int row, int rows, int column) {
  for (; row + kRows <= rows; row += kRows) op.template block<kRows, kVectors>(row, column);
  if constexpr (kRows > 1) cover_strip<T, (kRows > 4 ? 4 : kRows - 1), kVectors>(op, row, rows, column);
}
template <class T, int kRows, int kVectors = kBlockVectors, class Op>
ARPO_INLINE void cover(const Op& op, int rows, int columns, bool lower = false, int column = 0) {
  for (; column + (kVectors - 1) * kLanes<T> < columns; column += kVectors * kLanes<T>)
    cover_strip<T, kRows, kVectors>(op, lower ? column : 0, rows, column);
  if constexpr (kVectors > 1) cover<T, kRows, kVectors / 2>(op, rows, columns, lower, column);
}

#define ARPO_EACH(r, v)                        \
  ARPO_UNROLL for (int r = 0; r < kRows; ++r) \
  ARPO_UNROLL for (int v = 0; v < kVectors; ++v)

// What is computed from the features of a pair of points a and b.
enum class Measure {
  dot,               // a . b, or |a|^2 + |b|^2 - 2 a . b where the squared norms are given
  squared_distance,  // |a - b|^2
  max_norm,          // the largest |a_k - b_k|
};

// The first `count` points of a panel, and their squared norms or null.
template <class T>
struct Panel {
  const T* features;
  int count;
  const T* norms = nullptr;
};

// out[i][j] = the measure of a_i and b_j, over `depth` features. `resume` goes on from earlier ones.
template <class T, Measure kMeasure>
struct PairBlocks {
  const T *a, *b, *a_norms, *b_norms;
  int depth;
  bool resume;
  T* out;

  template <int kRows, int kVectors>
  ARPO_INLINE void block(int row, int column) const {
    Vec<T> sums[kRows][kVectors];
    ARPO_EACH(r, v) sums[r][v] = Vec<T>{};
    const T *left = a + row, *right = b + column;
    for (int k = 0; k < depth; ++k, left += kTile, right += kTile) {
      ARPO_EACH(r, v) {
        const Vec<T> p = splat(left[r]), q = load(right + v * kLanes<T>);
        if constexpr (kMeasure == Measure::dot) sums[r][v] += p * q;
        if constexpr (kMeasure == Measure::squared_distance) sums[r][v] += (p - q) * (p - q);
        if constexpr (kMeasure == Measure::max_norm) sums[r][v] = larger_magnitude<T>(sums[r][v], p - q);
      }
    }
    T* corner = out + row * kTile + column;
    if (resume) ARPO_EACH(r, v) {
      const Vec<T> earlier = load(corner + r * kTile + v * kLanes<T>);
      sums[r][v] = kMeasure == Measure::max_norm ? larger_magnitude<T>(sums[r][v], earlier) : sums[r][v] + earlier;
    }
    if (kMeasure == Measure::dot && a_norms)
      ARPO_EACH(r, v) sums[r][v] = (load(b_norms + column + v * kLanes<T>) + a_norms[row + r]) - 2 * sums[r][v];
    ARPO_EACH(r, v) store(corner + r * kTile + v * kLanes<T>, sums[r][v]);
  }
};

// Writes the square of kLanes x kLanes at (i, j) of a tile, transposed, at (j, i) of `out`.
template <class T>
ARPO_INLINE void transpose_square(const T* tile, int i, int j, T* out) {
  Vec<T> block[kLanes<T>];
  ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) block[r] = load(tile + (i + r) * kTile + j);
  transpose<T>(block);
  ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) store(out + (j + r) * kTile + i, block[r]);
}

template <class T>
void transpose_tile(const T* tile, int rows, int columns, T* out) {
  for (int i = 0; i < rows; i += kLanes<T>)
    for (int j = 0; j < columns; j += kLanes<T>) transpose_square(tile, i, j, out);
}

// Fills a tile with the measure of each point of a (rows) and each point of b (columns).
template <class T, Measure kMeasure>
__attribute__((noinline)) void measure_pairs(Panel<T> a, Panel<T> b, int64_t width, T* out) {
  // Short runs of features stay in the first-level cache, and lose less to rounding.
  constexpr int kDepth = 64;
  // Of a wide panel against itself, the upper triangle is cheaper to copy than to compute.
  const bool mirrored = a.features == b.features && width > 16;
  const int rows = mirrored ? int(round_up(a.count, kLanes<T>)) : a.count;
  for (int64_t k = 0; k < width; k += kDepth) {
    const int depth = int(least<int64_t>(kDepth, width - k));
    const T* a_norms = k + depth == width ? a.norms : nullptr;
    const PairBlocks<T, kMeasure> op{a.features + k * kTile, b.features + k * kTile, a_norms, b.norms, depth, k > 0, out};
    cover<T, kMeasure == Measure::dot ? 6 : 4>(op, rows, b.count, mirrored);
  }
  for (int i = 0; mirrored && i < rows; i += kLanes<T>)
    for (int j = 0; j < i; j += kLanes<T>) transpose_square(out, i, j, out);
}

// grad[k][j] += the sum over i of weights[i][j] * (b[k][j] - a[k][i]), all in panels.
template <class T>
struct PanelPull {
  const T *a, *b, *weights;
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
        const Vec<T> gap = left[r * kTile] - load(b + corner + r * kTile + v * kLanes<T>);
        sums[r][v] += gap * load(right + v * kLanes<T>);
      }
    }
    ARPO_EACH(r, v) {
      T* to = grad + corner + r * kTile + v * kLanes<T>;
      store(to, load(to) - sums[r][v]);
    }
  }
};

template <class T>
__attribute__((noinline)) void pull_panel(Panel<T> a, Panel<T> b, int64_t width, const T* weights, T* grad) {
  cover<T, 3>(PanelPull<T>{a.features, b.features, weights, a.count, grad}, int(width), b.count);
}

// A tile of weights, read as it lies or transposed.
template <class T>
struct Weights {
  const T* tile;
  int64_t row_step, column_step;

  static Weights of(const T* tile) { return {tile, kTile, 1}; }
  Weights transposed() const { return {tile, column_step, row_step}; }
};

// grad[i] += the sum over j of weights(i, j) * (a[i] - b[j]), where points are rows. Its vectors
// run along features, so it reads the weights either way round and needs no transposes.
// Without kDifferences it takes totals[i] * a[i] less a product, and leaves out a where `totals`
// is null.
template <class T, bool kDifferences>
struct RowPull {
  const T *a, *b;
  int64_t stride;
  Weights<T> weights;
  const T* totals;
  int depth;
  T* grad;
  int64_t grad_stride;

  template <int kRows, int kVectors>
  ARPO_INLINE void block(int row, int column) const {
    Vec<T> sums[kRows][kVectors];
    ARPO_EACH(r, v) sums[r][v] = Vec<T>{};
    const T* pulled = a + row * stride + column;
    T* corner = grad + row * grad_stride + column;
    // Rows lie too far apart for the processor to fetch them ahead. These serve the end of this
    // block, and the next strip of columns.
    ARPO_EACH(r, v) {
      if (v * kVectorBytes % 64 != 0) continue;
      __builtin_prefetch(corner + r * grad_stride + v * kLanes<T>);
      __builtin_prefetch(pulled + r * stride + v * kLanes<T>);
      __builtin_prefetch(b + (row + r) * stride + column + (kVectors + v) * kLanes<T>);
    }
    const T *left = weights.tile + row * weights.row_step, *right = b + column;
    for (int j = 0; j < depth; ++j, left += weights.column_step, right += stride) {
      ARPO_EACH(r, v) {
        Vec<T> q = load(right + v * kLanes<T>);
        if constexpr (kDifferences) q -= load(pulled + r * stride + v * kLanes<T>);
        sums[r][v] += left[r * weights.row_step] * q;
      }
    }
    if (!kDifferences && totals) ARPO_EACH(r, v) sums[r][v] -= totals[row + r] * load(pulled + r * stride + v * kLanes<T>);
    ARPO_EACH(r, v) {
      T* to = corner + r * grad_stride + v * kLanes<T>;
      store(to, load(to) - sums[r][v]);
    }
  }
};

template <class T, bool kDifferences>
__attribute__((noinline)) void pull_rows(const RowPull<T, kDifferences> op, int rows, int64_t width) {
  cover<T, kDifferences ? 4 : 6>(op, rows, int(width));
}

// Writes the sum of each row and of each column of a tile.
template <class T>
void sum_tile(const T* tile, int rows, int columns, T* row_sums, T* column_sums) {
  std::memset(column_sums, 0, kTile * sizeof(T));
  for (int i = 0; i < rows; i += kLanes<T>) {
    const int count = least(kLanes<T>, rows - i);
    Vec<T> across[kLanes<T>];
    ARPO_UNROLL for (Vec<T>& sum : across) sum = Vec<T>{};
    for (int j = 0; j < columns; j += kLanes<T>) {
      const bool whole = count == kLanes<T> && j + kLanes<T> <= columns;
      const auto real = lane_numbers<T>() < T(columns - j);
      Vec<T> down{};
      auto add = [&](int r, Vec<T> v) __attribute__((always_inline)) { across[r] += v, down += v; };
      if (whole) {
        ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) add(r, load(tile + (i + r) * kTile + j));
      } else {
        ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r)
          if (r < count) add(r, real ? load(tile + (i + r) * kTile + j) : 0);
      }
      store(column_sums + j, load(column_sums + j) + down);
    }
    store(row_sums + i, sum_each<T>(across));
  }
}
