// The bandwidth by the median rule, as `Backend.median` in _spec.py defines it.
// Python passes at most MEDIAN_ROWS rows.

template <class T>
class Median {
 public:
  using Call = MedianCall;

  static double work(const Call& call) { return double(call.n) * call.n * (call.width + 32) / 2; }

  Median(const Call& call, int threads, Arena& arena)
      : call(call),
        threads(threads),
        points(call.n, call.width, false, arena),
        kept(arena.take<int64_t>(call.mask ? call.n : 0)),
        squared(arena.take<T>(call.n * (call.n - 1) / 2 + kLanes<T>)),
        scratch(Scratch<T>::for_each_thread(threads, call.width, arena)) {}

  void run(int64_t item) {
    const int64_t n = call.mask ? kept_rows(call.mask + item * call.n, call.n, kept) : call.n;
    T& sigma = static_cast<T*>(call.sigma)[item];
    sigma = 1;
    if (n < 2) return;
    points.select(static_cast<const T*>(call.rows) + item * call.n * call.width, n, call.mask ? kept : nullptr);
    points.centre_on(points);
    parallel_for(points.tiles(), threads, [&](int64_t tile, int) { points.prepare(tile); });
    for_lower_tiles(points.tiles(), threads, [&](int64_t a, int64_t b, int worker) {
      collect({points, points, a, b, scratch[worker]});
    });
    count = n * (n - 1) / 2;
    store(squared + count, splat(kInfinity));

    // Where at least half of the pairs are ties, the median of the others is taken.
    const int64_t ties = count_up_to(0), skipped = 2 * ties >= count ? ties : 0;
    if (skipped == count) return;
    const int64_t lower = skipped + (count - skipped - 1) / 2, upper = skipped + (count - skipped) / 2;
    const T pivot = split_after(lower);
    const auto [below, above] = neighbours(pivot);
    const T median = (std::sqrt(below) + std::sqrt(count_up_to(pivot) > upper ? below : above)) / 2;
    if (median > 0) sigma = most(median / T(std::sqrt(kLn2)), T(kSmallestSigma));
  }

 private:
  static constexpr double kSmallestSigma = 1e-15;  // SMALLEST_SIGMA in _spec.py
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();

  void collect(const TilePair<T>& pair) const {
    T* tile = pair.scratch.tiles[0];
    pair.squared_distances(tile);
    for (int i = 0; i < pair.rows; ++i) {
      const int64_t row = pair.a * kTile + i;
      T* to = squared + row * (row - 1) / 2 + pair.b * kTile;
      const int columns = pair.diagonal ? i : kTile;
      for (int j = 0; j < columns; j += kLanes<T>) store(to + j, load(tile + i * kTile + j), columns - j);
    }
  }

  int64_t count_up_to(T limit) const {
    Vec<Bits<T>> counts{};
    for (int64_t at = 0; at < count; at += kLanes<T>) counts -= load(squared + at) <= limit;
    return sum_lanes<Bits<T>>(counts);
  }

  // A value at or above the one of this rank (from 0) and below every larger one. Non-negative
  // floats sort as their bits do, so it bisects on those: a few streaming passes, whatever the data.
  T split_after(int64_t rank) const {
    auto value = [](Bits<T> bits) { return ((Vec<T>)splat(bits))[0]; };
    Bits<T> low = 0, high = ((Vec<Bits<T>>)splat(kInfinity))[0];
    while (low < high) {
      const Bits<T> middle = low + (high - low) / 2;
      const int64_t below = count_up_to(value(middle));
      if (below == rank + 1) return value(middle);
      if (below > rank)
        high = middle;
      else
        low = middle + 1;
    }
    return value(low);
  }

  struct Neighbours {
    T below, above;
  };

  Neighbours neighbours(T pivot) const {
    Vec<T> below{}, above = splat(kInfinity);
    for (int64_t at = 0; at < count; at += kLanes<T>) {
      const Vec<T> v = load(squared + at);
      below = most(below, v <= pivot ? v : 0);
      above = least(above, v > pivot ? v : kInfinity);
    }
    Neighbours found{0, kInfinity};
    for (int lane = 0; lane < kLanes<T>; ++lane)
      found = {most<T>(found.below, below[lane]), least<T>(found.above, above[lane])};
    return found;
  }

  const Call& call;
  int threads;
  Points<T> points;
  int64_t* kept;
  T* squared;
  Scratch<T>* scratch;
  int64_t count = 0;
};
