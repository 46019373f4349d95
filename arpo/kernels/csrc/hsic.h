// HSIC and its gradients, in two sweeps over the lower triangle of tiles. The first gathers row
// sums and the three traces. The second needs those sums to centre the kernel matrices.
// docs/kernels.md derives the formulas.

template <class T>
class Hsic {
 public:
  using Call = HsicCall;

  static double work(const Call& call) {
    return double(call.n) * call.n * (call.side[0].width + call.side[1].width + 32);
  }

  Hsic(const Call& call, int threads, Arena& arena)
      : call(call), threads(threads), sides{{call, 0, arena}, {call, 1, arena}} {
    kept = arena.take<int64_t>(call.mask ? call.n : 0);
    traces = arena.take<Traces>(ceil_div(call.n, kTile));
    scratch = Scratch<T>::for_each_thread(threads, most(call.side[0].width, call.side[1].width), arena);
  }

  void run(int64_t item) {
    n = call.mask ? kept_rows(call.mask + item * call.n, call.n, kept) : call.n;
    T& value = static_cast<T*>(call.value)[item];
    value = 0;
    for (Side& side : sides) side.select(item, call.n, n, call.mask ? kept : nullptr);
    if (n < (call.unbiased ? 4 : 1)) {
      value = fault(false);
      return;
    }

    const int64_t tiles = ceil_div(n, kTile);
    std::memset(traces, 0, tiles * sizeof(Traces));
    call.n <= kTile ? prepare_one_tile() : prepare_tiles();

    const bool rbf = sides[0].profile.kernel == Kernel::rbf && sides[1].profile.kernel == Kernel::rbf;
    for_lower_tiles(tiles, threads, [&](int64_t a, int64_t b, int worker) {
      rbf ? gather<true>(a, b, scratch[worker]) : gather<false>(a, b, scratch[worker]);
    });
    value = T(finish()) + fault(true);
    if (!sides[0].wants_gradient && !sides[1].wants_gradient) return;

    for_lower_tiles(tiles, threads, [&](int64_t a, int64_t b, int worker) {
      rbf ? differentiate<true>(a, b, scratch[worker]) : differentiate<false>(a, b, scratch[worker]);
    });
    for (int s = 0; s < 2; ++s) {
      const Side& side = sides[s];
      double stretch = 0;
      for (int64_t tile = 0; tile < tiles; ++tile) {
        side.points.write_grad(tile);
        stretch += traces[tile].stretch[s];
      }
      const double sigma_grad = -stretch / (2 * side.sigma);
      if (side.in.sigma_grad) static_cast<T*>(side.in.sigma_grad)[item] = T(sigma_grad);
      if (side.by_median && side.in.grad) side.median.add_gradient(side.points, sigma_grad);
    }
  }

 private:
  // Distance tiles are kept between the sweeps up to this size, which bounds the memory.
  static constexpr int64_t kKeptBytes = 9 << 20;

  // Vectors whose kernel values are computed together. Other kernels than the RBF gain nothing.
  template <bool kRbf>
  static constexpr int kTogether = kRbf ? 2 : 1;
  using Point = typename Profile<T>::Point;

  struct Traces {
    double cross, own[2];  // sums of K * L, K * K and L * L
    double stretch[2];     // sums of weight * squared distance, for the bandwidths
  };

  struct Side {
    const Variable& in;
    bool wants_gradient = in.grad || in.sigma_grad;
    bool by_median = !in.sigmas && in.sigma == 0;
    bool wants_stretch = in.sigma_grad || (by_median && in.grad);
    bool measured_first;  // whether all distances are kept before the first sweep
    Points<T> points;
    PairMedian<T> median;
    Profile<T> profile;
    double sigma = 1;
    T typical = 0;  // taken from every kernel value: HSIC ignores it, and the sums cancel less
    double* row_sums;
    T* offsets;  // the centred kernel is value - offsets[i] - offsets[j]
    T own_weight = 0;
    T* kept_tiles;
    bool* kept_near;

    Side(const Call& call, int index, Arena& arena)
        : in(call.side[index]),
          measured_first(by_median || call.n <= kTile),
          points(call.n, in.width, euclidean_method(in.width), uses(call, in), arena),
          median(by_median ? call.n : 0, arena) {
      const int64_t tiles = ceil_div(call.n, kTile), pairs = tiles * (tiles + 1) / 2;
      row_sums = arena.take<double>(tiles * kTile);
      offsets = arena.take<T>(tiles * kTile);
      const bool keep = measured_first || ((call.side[0].grad || call.side[1].grad) && !points.by_differences &&
                                           pairs * kTileArea * int64_t(sizeof(T)) <= kKeptBytes);
      kept_tiles = keep ? arena.take<T>(pairs * kTileArea) : nullptr;
      kept_near = keep ? arena.take<bool>(pairs) : nullptr;
    }

    static Uses uses(const Call& call, const Variable& in) {
      return {true, in.grad != nullptr, in.grad != nullptr, call.mask != nullptr};
    }

    // Takes a batch item, and clears the outputs that may be left unwritten.
    void select(int64_t item, int64_t capacity, int64_t n, const int64_t* kept) {
      points.select(in.rows, in.grad, item, capacity);
      if (kept) points.keep_only(kept, n);
      sigma = in.sigmas ? static_cast<const T*>(in.sigmas)[item] : in.sigma;
      if (in.sigma_grad) static_cast<T*>(in.sigma_grad)[item] = 0;
      if (in.grad && n < capacity) std::memset(points.grad, 0, capacity * in.width * sizeof(T));
    }

    void start_sums() {
      if (by_median) sigma = median.sigma(points.n);
      profile = Profile<T>(in.kernel, sigma);
      const int64_t n = points.n, samples = least<int64_t>(n, 8);
      double sum = 0;
      for (int64_t s = 0; s < samples; ++s)
        sum += profile.at(points.squared_distance(s * n / samples, (s * n / samples + n / 2) % n));
      typical = T(sum / samples);
      std::memset(row_sums, 0, points.tiles() * kTile * sizeof(double));
      std::memset(offsets, 0, points.tiles() * kTile * sizeof(T));
    }

    // Returns the tile of squared distances, and says whether it holds a near pair.
    T* distances(const TilePair<T>& pair, bool first_sweep, T* spare, bool& near) const {
      const T resolution = by_median ? 0 : Profile<T>::resolution(in.kernel, sigma);
      if (!kept_tiles) return near = pair.squared_distances(spare, resolution), spare;
      const int64_t slot = pair.a * (pair.a + 1) / 2 + pair.b;
      T* tile = kept_tiles + slot * kTileArea;
      if (first_sweep) kept_near[slot] = pair.squared_distances(tile, resolution);
      return near = kept_near[slot], tile;
    }

    // Keeps a tile's distances, so that the two sweeps need not compute them.
    void measure(int64_t a, int64_t b, const Scratch<T>& memory) const {
      const TilePair<T> pair{points, points, a, b, memory};
      bool near;
      const T* tile = distances(pair, true, nullptr, near);
      if (by_median) median.collect(pair, tile);
    }
  };

  // A kernel that fades with distance would take an infinite row for a mere outlier.
  T fault(bool prepared) const {
    const bool found = sides[0].points.holds_fault(prepared) || sides[1].points.holds_fault(prepared);
    return found ? std::numeric_limits<T>::quiet_NaN() : 0;
  }

  void prepare_one_tile() {
    parallel_for(2, threads, [&](int64_t s, int worker) {
      Side& side = sides[s];
      side.points.centre_on(side.points);
      side.points.prepare(0);
      side.measure(0, 0, scratch[worker]);
      side.start_sums();
    });
  }

  void prepare_tiles() {
    const int64_t tiles = ceil_div(n, kTile);
    for (Side& side : sides) side.points.centre_on(side.points);
    parallel_for(2 * tiles, threads, [&](int64_t task, int) { sides[task % 2].points.prepare(task / 2); });
    const bool any_median = sides[0].by_median || sides[1].by_median;
    if (any_median)
      for_lower_tiles(tiles, threads, [&](int64_t a, int64_t b, int worker) {
        for (const Side& side : sides)
          if (side.by_median) side.measure(a, b, scratch[worker]);
      });
    parallel_for(2, any_median ? threads : 1, [&](int64_t s, int) { sides[s].start_sums(); });
  }

  // Only the last tile can be short, and b <= a, so off the diagonal every column is real.
  template <bool kRbf>
  void gather(int64_t a, int64_t b, const Scratch<T>& memory) {
    Side &x = sides[0], &y = sides[1];
    const TilePair<T> x_pair{x.points, x.points, a, b, memory}, y_pair{y.points, y.points, a, b, memory};
    bool near;
    const T* x_tile = x.distances(x_pair, !x.measured_first, memory.tiles[0], near);
    const T* y_tile = y.distances(y_pair, !y.measured_first, memory.tiles[1], near);
    const Profile<T> x_profile = x.profile, y_profile = y.profile;
    const T x_typical = x.typical, y_typical = y.typical;
    const int rows = x_pair.rows, columns = x_pair.columns;
    const bool diagonal = a == b;

    Vec<T> k_rows[kTile], l_rows[kTile], kl{}, kk{}, ll{};
    alignas(64) T k_columns[kTile] = {}, l_columns[kTile] = {};
    for (int i = 0; i < round_up(rows, kLanes<T>); ++i) {
      Vec<T> k_row{}, l_row{}, kl_row{}, kk_row{}, ll_row{};
      // On the diagonal, only pairs with column < row count.
      const int end = i >= rows ? 0 : diagonal ? i : kTile;
      for (int first = 0; first < end; first += kTogether<kRbf> * kLanes<T>) {
        Point ks[kTogether<kRbf>], ls[kTogether<kRbf>];
        x_profile.template at<kRbf>(x_tile + i * kTile + first, ks);
        y_profile.template at<kRbf>(y_tile + i * kTile + first, ls);
        ARPO_UNROLL for (int c = 0; c < kTogether<kRbf>; ++c) {
          const int j = first + c * kLanes<T>;
          Vec<T> k = ks[c].value - x_typical, l = ls[c].value - y_typical;
          if (diagonal) {
            const auto counts = lane_numbers<T>() < T(i - j);
            k = counts ? k : 0, l = counts ? l : 0;
          }
          store(k_columns + j, load(k_columns + j) + k), store(l_columns + j, load(l_columns + j) + l);
          k_row += k, l_row += l;
          kl_row += k * l, kk_row += k * k, ll_row += l * l;
        }
      }
      k_rows[i] = k_row, l_rows[i] = l_row;
      kl += kl_row, kk += kk_row, ll += ll_row;
    }
    for (int j = 0; j < columns; ++j) x.row_sums[b * kTile + j] += k_columns[j];
    for (int j = 0; j < columns; ++j) y.row_sums[b * kTile + j] += l_columns[j];
    add_row_sums(k_rows, rows, x.row_sums + a * kTile);
    add_row_sums(l_rows, rows, y.row_sums + a * kTile);
    traces[a].cross += 2 * sum_lanes<T>(kl);
    traces[a].own[0] += 2 * sum_lanes<T>(kk);
    traces[a].own[1] += 2 * sum_lanes<T>(ll);
  }

  static void add_row_sums(Vec<T>* partial, int rows, double* sums) {
    for (int i = 0; i < rows; i += kLanes<T>) {
      const Vec<T> totals = sum_each<T>(partial + i);
      for (int lane = 0; lane < kLanes<T>; ++lane) sums[i + lane] += totals[lane];
    }
  }

  // Turns the sums into the statistic, and sets up the second sweep.
  double finish() {
    const double count = double(n);
    const double per_row = call.unbiased ? 1 / (count - 2) : 1 / count;
    const double per_pair = call.unbiased ? per_row / (count - 1) : per_row / count;
    double self[2], total[2] = {}, own[2] = {}, cross = 0;
    for (int64_t tile = 0; tile < ceil_div(n, kTile); ++tile)
      cross += traces[tile].cross, own[0] += traces[tile].own[0], own[1] += traces[tile].own[1];
    for (int s = 0; s < 2; ++s) {
      Side& side = sides[s];
      self[s] = call.unbiased ? 0 : side.profile.at(T(0)) - side.typical;
      for (int64_t i = 0; i < n; ++i) total[s] += side.row_sums[i] += self[s];
      for (int64_t i = 0; i < n; ++i)
        side.offsets[i] = T(per_row * side.row_sums[i] - (per_pair * total[s] - side.typical) / 2);
      side.own_weight = 0;
    }
    auto centred_trace = [&](double off_diagonal, int s, int t) {
      double rows = 0;
      for (int64_t i = 0; i < n; ++i) rows += sides[s].row_sums[i] * sides[t].row_sums[i];
      return off_diagonal + count * self[s] * self[t] - 2 * per_row * rows + per_pair * total[s] * total[t];
    };
    cross = centred_trace(cross, 0, 1);
    if (!call.normalize) {
      const double scale = 1 / (count * (call.unbiased ? count - 3 : count));
      cross_weight = T(4 * scale);
      return cross * scale;
    }

    cross_weight = 0;
    bool flat = false;
    for (int s = 0; s < 2; ++s) {
      const double noise = 8 * std::numeric_limits<T>::epsilon();
      const double step = noise * sides[s].typical * count;
      const double floor = noise * (own[s] + count * self[s] * self[s]) + step * step;
      own[s] = centred_trace(own[s], s, s);
      flat |= own[s] <= floor;  // the centred kernel is rounding error: nothing varies
    }
    if (flat) return 0 * cross;
    const double scale = 1 / (std::sqrt(own[0]) * std::sqrt(own[1]));
    cross_weight = T(4 * scale);
    for (int s = 0; s < 2; ++s) sides[s].own_weight = T(-4 * cross * scale / own[s]);
    return cross * scale;
  }

  template <bool kRbf>
  void differentiate(int64_t a, int64_t b, const Scratch<T>& memory) {
    Side &x = sides[0], &y = sides[1];
    const TilePair<T> x_pair{x.points, x.points, a, b, memory}, y_pair{y.points, y.points, a, b, memory};
    bool x_near, y_near;
    const T* x_tile = x.distances(x_pair, false, memory.tiles[0], x_near);
    const T* y_tile = y.distances(y_pair, false, memory.tiles[1], y_near);
    T *x_weights = memory.tiles[0], *y_weights = memory.tiles[1];
    const Profile<T> x_profile = x.profile, y_profile = y.profile;
    const T cross = cross_weight, x_own = x.own_weight, y_own = y.own_weight;
    const T *x_offsets = x.offsets + a * kTile, *y_offsets = y.offsets + a * kTile;
    const int rows = x_pair.rows, columns = x_pair.columns;

    const T *x_columns = x.offsets + b * kTile, *y_columns = y.offsets + b * kTile;
    const bool stretches = x.wants_stretch || y.wants_stretch;
    Vec<T> x_stretch{}, y_stretch{};
    for (int i = 0; i < rows; ++i) {
      const T x_offset = x_offsets[i], y_offset = y_offsets[i];
      for (int first = 0; first < columns; first += kTogether<kRbf> * kLanes<T>) {
        Point ks[kTogether<kRbf>], ls[kTogether<kRbf>];
        x_profile.template at<kRbf>(x_tile + i * kTile + first, ks);
        y_profile.template at<kRbf>(y_tile + i * kTile + first, ls);
        ARPO_UNROLL for (int c = 0; c < kTogether<kRbf>; ++c) {
          const int j = first + c * kLanes<T>, at = i * kTile + j;
          const Vec<T> k_centred = ks[c].value - (load(x_columns + j) + x_offset);
          const Vec<T> l_centred = ls[c].value - (load(y_columns + j) + y_offset);
          const Vec<T> x_weight = ks[c].slope * (cross * l_centred + x_own * k_centred);
          const Vec<T> y_weight = ls[c].slope * (cross * k_centred + y_own * l_centred);
          if (stretches) {
            const auto real = lane_numbers<T>() < T(columns - j);
            x_stretch += real ? x_weight * load(x_tile + at) : 0;
            y_stretch += real ? y_weight * load(y_tile + at) : 0;
          }
          store(x_weights + at, x_weight), store(y_weights + at, y_weight);
        }
      }
    }
    const int copies = a == b ? 1 : 2;
    traces[a].stretch[0] += copies * sum_lanes<T>(x_stretch);
    traces[a].stretch[1] += copies * sum_lanes<T>(y_stretch);

    // A single tile leaves the other threads idle, so there each side takes one.
    const bool by_side = call.n <= kTile;
    parallel_for(2, by_side ? threads : 1, [&](int64_t s, int worker) {
      const Points<T>& points = sides[s].points;
      const TilePair<T> pair{points, points, a, b, by_side ? scratch[worker] : memory};
      if (points.grad) pair.add_gradients(s == 0 ? x_weights : y_weights, s == 0 ? x_near : y_near);
    });
  }

  const Call& call;
  int threads;
  Side sides[2];
  int64_t* kept;
  Traces* traces;  // one for each row of tiles
  Scratch<T>* scratch;
  int64_t n = 0;
  T cross_weight = 0;
};
