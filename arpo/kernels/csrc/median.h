// The bandwidth by the median rule, as `Backend.median` in _spec.py defines it.
// Python passes at most MEDIAN_ROWS rows.

// The squared distances of all pairs, gathered tile by tile, and the bandwidth that they give.
template <class T>
class PairMedian {
 public:
  PairMedian(int64_t rows, Arena& arena) : squared(arena.take<T>(rows * (rows - 1) / 2 + kLanes<T>)) {}

  void collect(const TilePair<T>& pair, const T* tile) const {
    for (int i = 0; i < pair.rows; ++i) {
      const int64_t row = pair.a * kTile + i;
      T* to = squared + row * (row - 1) / 2 + pair.b * kTile;
      const int columns = pair.diagonal ? i : kTile;
      for (int j = 0; j < columns; j += kLanes<T>) store(to + j, load(tile + i * kTile + j), columns - j);
    }
  }

  // Also finds the two middle pairs.
  T sigma(int64_t rows) {
    middle[0] = middle[1] = {0, 0};
    count = rows * (rows - 1) / 2;
    store(squared + count, splat(kInfinity));

    // Where at least half of the pairs are ties, the median of the others is taken.
    const int64_t ties = count_up_to(0), skipped = 2 * ties >= count ? ties : 0;
    if (skipped == count) return 1;
    const int64_t lower = skipped + (count - skipped - 1) / 2, upper = skipped + (count - skipped) / 2;
    const T pivot = split_after(lower);
    const auto [below, above] = neighbours(pivot);
    const Place second = count_up_to(pivot) > upper ? below : above;
    const T sigma = (std::sqrt(below.squared) + std::sqrt(second.squared)) / 2 / T(std::sqrt(kLn2));
    if (!(sigma > kSmallestSigma)) return sigma > 0 ? T(kSmallestSigma) : 1;
    // An infinite median may lie in the padding, and has no gradient anyway.
    if (sigma < kInfinity) middle[0] = pair_at(below.index), middle[1] = pair_at(second.index);
    return sigma;
  }

  // Hands the bandwidth's gradient on to the rows of the two middle pairs.
  void add_gradient(const Points<T>& points, double sigma_grad) const {
    for (const auto [i, j] : middle) {
      const T length = std::sqrt(points.squared_distance(i, j));
      if (!(length > 0)) continue;
      const T weight = T(sigma_grad / (2 * std::sqrt(kLn2) * length));
      const int64_t first = points.offset(i), second = points.offset(j);
      for (int64_t k = 0; k < points.width; ++k) {
        const T pull = weight * (points.data[first + k] - points.data[second + k]);
        points.grad[first + k] += pull;
        points.grad[second + k] -= pull;
      }
    }
  }

  struct Pair {
    int64_t i, j;
  };
  Pair middle[2] = {};  // both (0, 0) where the bandwidth is a constant

 private:
  static constexpr double kSmallestSigma = 1e-15;  // SMALLEST_SIGMA in _spec.py
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();

  int64_t count_up_to(T limit) const {
    Vec<Bits<T>> counts{};
    for (int64_t at = 0; at < count; at += kLanes<T>) counts -= load(squared + at) <= limit;
    return sum_lanes<Bits<T>>(counts);
  }

  // A value at or above the one of this rank (from 0) and below every larger one. Non-negative
  // floats sort as their bits do, so it searches those. It starts at a few of the values, and then
  // interpolates the counts, halving at every third pass so that no data can make it slow.
  T split_after(int64_t rank) const {
    auto value = [](Bits<T> bits) { return ((Vec<T>)splat(bits))[0]; };
    auto bits_of = [](T number) { return ((Vec<Bits<T>>)splat(number))[0]; };
    Bits<T> low = 0, high = bits_of(kInfinity);
    int64_t under_low = 0, up_to_high = count;
    for (int pass = 0; low < high; ++pass) {
      const double share = pass % 3 == 1 ? 0.5 : double(rank + 1 - under_low) / (up_to_high - under_low + 1);
      const Bits<T> guess = pass < 6 ? bits_of(squared[pass * count / 6]) : low + Bits<T>((high - low) * share);
      if (pass < 6 && (guess < low || guess >= high)) continue;
      const Bits<T> middle = least<Bits<T>>(most(guess, low), high - 1);
      const int64_t below = count_up_to(value(middle));
      if (below == rank + 1) return value(middle);
      if (below > rank)
        high = middle, up_to_high = below;
      else
        low = middle + 1, under_low = below;
    }
    return value(low);
  }

  struct Place {
    T squared;
    int64_t index;
  };
  struct Neighbours {
    Place below, above;
  };

  // The largest value up to the pivot, and the least one beyond it.
  Neighbours neighbours(T pivot) const {
    Vec<T> below{}, above = splat(kInfinity);
    Vec<Bits<T>> below_at{}, above_at{}, index = lane_numbers<Bits<T>>();
    for (int64_t at = 0; at < count; at += kLanes<T>, index += kLanes<T>) {
      const Vec<T> v = load(squared + at);
      const Vec<T> low = v <= pivot ? v : 0, high = v > pivot ? v : kInfinity;
      below_at = below < low ? index : below_at;
      above_at = high < above ? index : above_at;
      below = most(below, low), above = least(above, high);
    }
    Neighbours found{{0, 0}, {kInfinity, 0}};
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      if (below[lane] > found.below.squared) found.below = {below[lane], below_at[lane]};
      if (above[lane] < found.above.squared) found.above = {above[lane], above_at[lane]};
    }
    return found;
  }

  // Undoes the numbering of `collect`.
  static Pair pair_at(int64_t index) {
    const int64_t row = int64_t((1 + std::sqrt(1 + 8.0 * index)) / 2);
    return {row, index - row * (row - 1) / 2};
  }

  T* squared;
  int64_t count = 0;
};

template <class T>
class Median {
 public:
  using Call = MedianCall;

  static double work(const Call& call) { return double(call.n) * call.n * (call.width + 32) / 2; }

  Median(const Call& call, int threads, Arena& arena)
      : call(call),
        threads(threads),
        points(call.n, call.width, euclidean_method(call.width), {true}, arena),
        kept(arena.take<int64_t>(call.mask ? call.n : 0)),
        pairs(call.n, arena),
        scratch(Scratch<T>::for_each_thread(threads, call.width, arena)) {}

  void run(int64_t item) {
    const int64_t n = call.mask ? kept_rows(call.mask + item * call.n, call.n, kept) : call.n;
    T& sigma = static_cast<T*>(call.sigma)[item];
    int64_t* ends = call.pairs + 4 * item;
    sigma = 1;
    std::memset(ends, 0, 4 * sizeof(int64_t));
    if (n < 2) return;
    points.select(call.rows, nullptr, item, call.n);
    if (call.mask) points.keep_only(kept, n);
    points.centre_on(points);
    parallel_for(points.tiles(), threads, [&](int64_t tile, int) { points.prepare(tile); });
    for_lower_tiles(points.tiles(), threads, [&](int64_t a, int64_t b, int worker) {
      const TilePair<T> pair{points, points, a, b, scratch[worker]};
      pair.squared_distances(pair.scratch.tiles[0]);
      pairs.collect(pair, pair.scratch.tiles[0]);
    });
    sigma = pairs.sigma(n);
    for (const auto [i, j] : pairs.middle) {
      if (i == j) continue;
      *ends++ = call.mask ? kept[i] : i;
      *ends++ = call.mask ? kept[j] : j;
    }
  }

 private:
  const Call& call;
  int threads;
  Points<T> points;
  int64_t* kept;
  PairMedian<T> pairs;
  Scratch<T>* scratch;
};
