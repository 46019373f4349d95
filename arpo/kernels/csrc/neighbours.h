// For each point of x, its nearest points of y, or the number of them within a radius. A tile of
// x's points lies along the columns, and meets each tile of y in turn. No distances are kept.

template <class T>
class Neighbours {
 public:
  using Call = NeighbourCall;

  static double work(const Call& call) { return double(call.n) * call.m * (call.width + 4); }

  Neighbours(const Call& call, int threads, Arena& arena)
      : call(call),
        threads(threads),
        x(call.n, call.width, method(call), {true}, arena),
        other(call.y ? call.m : 0, call.width, method(call), {true}, arena),
        y(call.y ? other : x),
        scratch(Scratch<T>::for_each_thread(threads, call.width, arena)) {}

  void run(int64_t item) {
    x.select(call.x, nullptr, item, call.n);
    if (call.y) other.select(call.y, nullptr, item, call.m);
    x.centre_on(y);
    if (call.y) other.centre_on(y);
    prepare_both(x, other, threads);
    parallel_for(x.tiles(), threads, [&](int64_t tile, int worker) {
      const int64_t first = item * call.n + tile * kTile;
      call.radii ? count_within(tile, first, scratch[worker]) : find_nearest(tile, first, scratch[worker]);
    });
  }

 private:
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();

  static Method method(const Call& call) { return call.max_norm ? Method::differences : euclidean_method(call.width); }

  // Returns a tile of distances, which are squared unless they are in the maximum norm.
  const T* measure(int64_t y_tile, int64_t x_tile, const Scratch<T>& memory) const {
    T* tile = memory.tiles[0];
    if (call.max_norm)
      measure_pairs<T, Measure::max_norm>(y.panel(y_tile), x.panel(x_tile), call.width, tile);
    else
      TilePair<T>{y, x, y_tile, x_tile, memory}.squared_distances(tile);
    return tile;
  }

  void find_nearest(int64_t x_tile, int64_t first, const Scratch<T>& memory) const {
    const int columns = x.size(x_tile);
    const int64_t k = call.k;
    T* distances = static_cast<T*>(call.distances) + first * k;
    int64_t* indices = call.indices + first * k;
    for (int64_t slot = 0; slot < columns * k; ++slot) distances[slot] = kInfinity, indices[slot] = -1;

    // In sorted data the nearest lie at the same place in y. Starting there keeps insertions rare.
    const int64_t start = x_tile * y.tiles() / x.tiles();
    for (int64_t step = 0; step < y.tiles(); ++step) {
      const int64_t y_tile = (start + step) % y.tiles();
      const int rows = y.size(y_tile);
      const T* tile = measure(y_tile, x_tile, memory);
      for (int j = 0; j < columns; j += kLanes<T>) {
        Vec<T> closest = splat(kInfinity);
        for (int i = 0; i < rows; ++i) closest = least(closest, load(tile + i * kTile + j));
        for (int column = j; column < least(j + kLanes<T>, columns); ++column) {
          T* best = distances + column * k;
          if (closest[column - j] < best[k - 1]) insert(tile + column, rows, y_tile * kTile, best, indices + column * k);
        }
      }
    }
    if (!call.max_norm)
      for (int64_t slot = 0; slot < columns * k; ++slot) distances[slot] = std::sqrt(distances[slot]);
  }

  // Merges one column of a tile into a point's sorted list of the nearest so far.
  void insert(const T* column, int rows, int64_t first_index, T* best, int64_t* indices) const {
    const int64_t last = call.k - 1;
    T limit = best[last];
    for (int i = 0; i < rows; ++i) {
      const T distance = column[i * kTile];
      if (!(distance < limit)) continue;
      int64_t slot = last;
      for (; slot > 0 && distance < best[slot - 1]; --slot) best[slot] = best[slot - 1], indices[slot] = indices[slot - 1];
      best[slot] = distance, indices[slot] = first_index + i;
      limit = best[last];
    }
  }

  void count_within(int64_t x_tile, int64_t first, const Scratch<T>& memory) const {
    const int columns = x.size(x_tile);
    alignas(64) T radii[kTile] = {};
    std::memcpy(radii, static_cast<const T*>(call.radii) + first, columns * sizeof(T));
    bool any_positive = false;
    for (const T radius : radii) any_positive |= radius > 0;

    Vec<Bits<T>> counts[kTile / kLanes<T>] = {};
    for (int64_t y_tile = 0; any_positive && y_tile < y.tiles(); ++y_tile) {
      const int rows = y.size(y_tile);
      const T* tile = measure(y_tile, x_tile, memory);
      for (int j = 0; j < columns; j += kLanes<T>) {
        const Vec<T> radius = load(radii + j);
        Vec<Bits<T>> within{};  // a comparison gives -1 where it holds
        if (call.max_norm)
          for (int i = 0; i < rows; ++i) within += load(tile + i * kTile + j) < radius;
        else
          for (int i = 0; i < rows; ++i) within += Vec<T>(root(load(tile + i * kTile + j))) < radius;
        counts[j / kLanes<T>] -= within;
      }
    }
    for (int j = 0; j < columns; ++j) call.counts[first + j] = counts[j / kLanes<T>][j % kLanes<T>];
  }

  const Call& call;
  int threads;
  Points<T> x, other;
  const Points<T>& y;
  Scratch<T>* scratch;
};
