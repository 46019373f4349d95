// A set of points in tiles, and the two things done to a pair of its tiles: squared distances,
// and their gradient.
//
// |a|^2 + |b|^2 - 2 a.b is the fast way to a squared distance, but it cancels where a and b are
// near each other and far from the origin. So the points are centred first, and a tile that still
// holds a near pair is done again from differences of the original values.

// A pair is near below this share of |a|^2 + |b|^2. The fast way thus loses four bits at most.
constexpr double kNear = 1.0 / 16;
// Up to this width near pairs are so common that differences are used from the start.
constexpr int kNarrow = 8;

// Lists the rows that a mask keeps, and returns their number.
inline int64_t kept_rows(const bool* mask, int64_t n, int64_t* kept) {
  int64_t count = 0;
  for (int64_t i = 0; i < n; ++i)
    if (mask[i]) kept[count++] = i;
  return count;
}

// How the points of a set are compared.
enum class Method { differences, centred_products, products };

inline Method euclidean_method(int64_t width) {
  return width <= kNarrow ? Method::differences : Method::centred_products;
}

// What a routine does with a set, which decides the copies that are made of it.
struct Uses {
  bool pairs;           // it measures pairs
  bool pulls = false;   // it takes gradients, of this set or another
  bool grad = false;    // it takes this set's gradient
  bool masked = false;  // it may leave rows out
};

// Pairs are measured on panels. Gradients are summed in panels for the method of differences, and
// otherwise in rows.
template <class T>
struct Points {
  int64_t width;
  int64_t stride;  // of a copy in rows
  bool by_differences, centred;
  T *centre, *norms, *largest_norms;
  T *panels = nullptr, *rows = nullptr;
  T* grad_sums = nullptr;  // null where the gradient is summed in place
  const T* data = nullptr;
  T* grad = nullptr;
  const int64_t* kept = nullptr;
  int64_t n = 0;
  bool sums_in_place;

  // An odd number of cache lines, so that the rows of a tile spread over the whole cache.
  static int64_t stride_of(int64_t width) {
    constexpr int64_t kLine = 64 / sizeof(T);
    return (ceil_div(width, kLine) | 1) * kLine;
  }

  Points(int64_t capacity, int64_t width, Method method, Uses uses, Arena& arena)
      : width(width),
        stride(stride_of(width)),
        by_differences(method == Method::differences),
        centred(method == Method::centred_products),
        sums_in_place(!by_differences && !uses.masked && width % kLanes<T> == 0) {
    const int64_t padded = round_up(capacity, kTile);
    centre = arena.take<T>(width + kLanes<T>);
    norms = arena.take<T>(padded);
    largest_norms = arena.take<T>(padded / kTile);
    if (uses.pairs || by_differences) panels = arena.take<T>(padded * width);
    if (uses.pulls && !by_differences) rows = arena.take<T>(padded * stride);
    if (uses.grad && !sums_in_place) grad_sums = arena.take<T>(padded * grad_stride());
  }

  int64_t tiles() const { return ceil_div(n, kTile); }
  int size(int64_t tile) const { return int(least<int64_t>(kTile, n - tile * kTile)); }
  int64_t offset(int64_t i) const { return (kept ? kept[i] : i) * width; }
  Panel<T> panel(int64_t tile) const { return {panels + tile * kTile * width, size(tile)}; }
  Panel<T> panel_with_norms(int64_t tile) const { return {panel(tile).features, size(tile), norms + tile * kTile}; }
  const T* tile_rows(int64_t tile) const { return rows + tile * kTile * stride; }
  int64_t grad_stride() const { return by_differences || sums_in_place ? width : stride; }
  T* tile_grad(int64_t tile) const { return (sums_in_place ? grad : grad_sums) + tile * kTile * grad_stride(); }

  // Takes one item of a batch of sets of `capacity` rows, and of their gradient unless that is null.
  void select(const void* batch, void* batch_grad, int64_t item, int64_t capacity) {
    data = static_cast<const T*>(batch) + item * capacity * width;
    grad = batch_grad ? static_cast<T*>(batch_grad) + item * capacity * width : nullptr;
    n = capacity;
    kept = nullptr;
  }

  void keep_only(const int64_t* listed, int64_t count) { kept = listed, n = count; }

  // Any point amid the data will do, so a few rows are averaged.
  void centre_on(const Points& other) {
    if (!centred) return;
    const int count = int(least<int64_t>(other.n, 16));
    const T* sample[16];
    for (int s = 0; s < count; ++s) sample[s] = other.data + other.offset(s * other.n / count);
    for (int64_t k = 0; k < width; k += kLanes<T>) {
      Vec<T> sum{};
      for (int s = 0; s < count; ++s) sum += load(sample[s] + k, width - k);
      store(centre + k, sum * (T(1) / count));
    }
  }

  // Whether a row holds NaN or infinity. After prepare(), finite norms rule that out.
  bool holds_fault(bool prepared) const {
    T probe = prepared ? 0 : 1;
    for (int64_t i = 0; prepared && i < n; ++i) probe += norms[i] * 0;
    if (probe == 0) return false;
    for (int64_t i = 0; i < n; ++i)
      for (int64_t k = 0; k < width; ++k)
        if (!std::isfinite(data[offset(i) + k])) return true;
    return false;
  }

  T squared_distance(int64_t i, int64_t j) const {
    Vec<T> sum{};
    for (int64_t k = 0; k < width; k += kLanes<T>) {
      const Vec<T> gap = load(data + offset(i) + k, width - k) - load(data + offset(j) + k, width - k);
      sum += gap * gap;
    }
    return sum_lanes<T>(sum);
  }

  // Where `pack` writes a tile. Any of them may be null.
  struct Copies {
    T *panel, *rows, *norms;
  };

  // The last point is repeated up to a whole vector, so padding holds ordinary values.
  void pack(int64_t tile, bool less_centre, const Copies& copies) const {
    const Copies to = copies;  // a local, which no store below can change
    const int count = size(tile);
    const int64_t features = width, step = stride;
    const T* const origins = less_centre ? centre : nullptr;
    for (int i = 0; i < count; i += kLanes<T>) {
      const T* from[kLanes<T>];
      for (int r = 0; r < kLanes<T>; ++r) from[r] = data + offset(tile * kTile + least(i + r, count - 1));
      Vec<T> squares{};
      int64_t k = 0;
      for (; k + kLanes<T> <= features; k += kLanes<T>) {
        const Vec<T> origin = origins ? load(origins + k) : Vec<T>{};
        Vec<T> block[kLanes<T>], block_squares{};
        ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) block[r] = load(from[r] + k) - origin;
        if (to.rows) ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) store(to.rows + (i + r) * step + k, block[r]);
        transpose<T>(block);
        if (to.panel) ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) store(to.panel + (k + r) * kTile + i, block[r]);
        ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) block_squares += block[r] * block[r];
        squares += block_squares;
      }
      for (int r = 0; to.rows && k < features && r < kLanes<T>; ++r)
        store(to.rows + (i + r) * step + k, load(from[r] + k, features - k) - (origins ? load(origins + k) : Vec<T>{}));
      for (; k < features; ++k) {
        Vec<T> feature{};
        ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) feature[r] = from[r][k];
        if (origins) feature -= origins[k];
        if (to.panel) store(to.panel + k * kTile + i, feature);
        squares += feature * feature;
      }
      if (to.norms) store(to.norms + i, squares);
    }
  }

  void prepare(int64_t tile) const {
    const int64_t first = tile * kTile;
    pack(tile, centred, {panels ? panels + first * width : nullptr, rows ? rows + first * stride : nullptr, norms + first});
    T largest = 0;
    for (int i = 0; centred && i < size(tile); ++i) largest = most(largest, norms[first + i]);
    largest_norms[tile] = largest;
    if (grad) std::memset(tile_grad(tile), 0, (by_differences ? kTile : size(tile)) * grad_stride() * sizeof(T));
  }

  // Copies a tile's finished gradient to the caller's array.
  void write_grad(int64_t tile) const {
    if (!grad || sums_in_place) return;
    const T* sums = tile_grad(tile);
    for (int i = 0; i < size(tile); ++i) {
      T* row = grad + offset(tile * kTile + i);
      if (by_differences)
        for (int64_t k = 0; k < width; ++k) row[k] = sums[k * kTile + i];
      else
        std::memcpy(row, sums + i * stride, width * sizeof(T));
    }
  }
};

template <class T>
void prepare_both(const Points<T>& x, const Points<T>& y, int threads) {
  parallel_for(x.tiles() + y.tiles(), threads, [&](int64_t tile, int) {
    tile < x.tiles() ? x.prepare(tile) : y.prepare(tile - x.tiles());
  });
}

// One thread's working memory.
template <class T>
struct Scratch {
  T *tiles[3], *raw_points[2];

  static Scratch* for_each_thread(int threads, int64_t width, Arena& arena) {
    Scratch* all = arena.take<Scratch>(threads);
    for (int worker = 0; worker < threads; ++worker) {
      Scratch scratch;
      for (T*& tile : scratch.tiles) tile = arena.take<T>(kTileArea);
      for (T*& points : scratch.raw_points) points = arena.take<T>(kTile * Points<T>::stride_of(width));
      if (all) all[worker] = scratch;
    }
    return all;
  }
};

// Tile a of x (rows) against tile b of y (columns).
template <class T>
struct TilePair {
  const Points<T>&x, &y;
  int64_t a, b;
  const Scratch<T>& scratch;
  int rows = x.size(a), columns = y.size(b);
  bool diagonal = &x == &y && a == b;

  // Writes the squared distances, and returns whether they had to come from differences.
  // A caller that only resolves squared distances as large as `resolution` is not harmed by near
  // pairs among points whose norms are of that size.
  bool squared_distances(T* out, T resolution = 0) const {
    if (x.by_differences) {
      measure_pairs<T, Measure::squared_distance>(x.panel(a), y.panel(b), x.width, out);
      return true;
    }
    measure_pairs<T, Measure::dot>(x.panel_with_norms(a), y.panel_with_norms(b), x.width, out);
    if (diagonal) set_diagonal(out, 0);
    const bool harmless = T(kNear) * (x.largest_norms[a] + y.largest_norms[b]) < resolution;
    if (harmless || !holds_near_pair(out)) return false;
    T *left = scratch.raw_points[0], *right = diagonal ? left : scratch.raw_points[1];
    x.pack(a, false, {left, nullptr, nullptr});
    if (!diagonal) y.pack(b, false, {right, nullptr, nullptr});
    measure_pairs<T, Measure::squared_distance>({left, rows}, {right, columns}, x.width, out);
    return true;
  }

  // NaN and overflow count as near, which keeps them to the rows that caused them.
  bool holds_near_pair(T* squared) const {
    if (x.by_differences) return true;
    if (diagonal) set_diagonal(squared, std::numeric_limits<T>::max());
    const T* row_norms = x.norms + a * kTile;
    const int count = rows;
    Vec<Bits<T>> near{};
    for (int j = 0; j < columns; j += kLanes<T>) {
      const Vec<T> column_norms = load(y.norms + b * kTile + j);
      Vec<Bits<T>> far = splat(Bits<T>(-1));
      for (int i = 0; i < count; ++i) far &= load(squared + i * kTile + j) - T(kNear) * (column_norms + row_norms[i]) >= 0;
      near |= lane_numbers<T>() < T(columns - j) ? ~far : 0;
    }
    if (diagonal) set_diagonal(squared, 0);
    return sum_lanes<Bits<T>>(near) != 0;
  }

  // Adds the sum over j of w[i][j] * (x_i - y_j) to x_i's gradient, and its mirror to y_j's.
  // On the diagonal the weights must be symmetric. Uses the last scratch tile.
  void add_gradients(T* weights, bool near) const {
    if (diagonal) set_diagonal(weights, 0);
    if (x.by_differences) {
      if (y.grad) pull_panel(x.panel(a), y.panel(b), x.width, weights, y.tile_grad(b));
      if (diagonal || !x.grad) return;
      transpose_tile(weights, rows, columns, scratch.tiles[2]);
      pull_panel(y.panel(b), x.panel(a), x.width, scratch.tiles[2], x.tile_grad(a));
    } else if (near) {
      x.pack(a, false, {nullptr, scratch.raw_points[0], nullptr});
      y.pack(b, false, {nullptr, scratch.raw_points[1], nullptr});
      pull_both<true>(scratch.raw_points[0], scratch.raw_points[1], weights, nullptr, nullptr);
    } else {
      alignas(64) T row_sums[kTile], column_sums[kTile];
      sum_tile(weights, rows, columns, row_sums, column_sums);
      pull_both<false>(x.tile_rows(a), y.tile_rows(b), weights, row_sums, column_sums);
    }
  }

  // Takes the sum over j of w[i][j] * y_j from x_i's gradient, and its mirror from y_j's.
  void subtract_products(const T* weights) const {
    pull_both<false>(x.tile_rows(a), y.tile_rows(b), weights, nullptr, nullptr);
  }

 private:
  template <bool kDifferences>
  void pull_both(const T* left, const T* right, const T* tile, const T* row_sums, const T* column_sums) const {
    using Pull = RowPull<T, kDifferences>;
    const auto weights = Weights<T>::of(tile);
    if (y.grad)
      pull_rows(Pull{right, left, x.stride, weights.transposed(), column_sums, rows, y.tile_grad(b), y.grad_stride()}, columns, x.width);
    if (x.grad && !diagonal)
      pull_rows(Pull{left, right, x.stride, weights, row_sums, columns, x.tile_grad(a), x.grad_stride()}, rows, x.width);
  }

  void set_diagonal(T* tile, T value) const {
    for (int i = 0; i < rows; ++i) tile[i * kTile + i] = value;
  }
};
