// For each row i of x, the log of the sum over j != i of exp(x_i . y_j), and its backward pass,
// which computes the products again. A tile of x's points lies along the columns.

template <class T>
class Negatives {
 public:
  using Call = NegativesCall;

  static double work(const Call& call) { return double(call.n) * call.m * (call.width + 16); }

  Negatives(const Call& call, int threads, Arena& arena)
      : call(call),
        threads(threads),
        x(call.n, call.width, Method::products, {true, call.grad != nullptr, call.grad_x != nullptr}, arena),
        y(call.m, call.width, Method::products, {true, call.grad != nullptr, call.grad_y != nullptr}, arena),
        scratch(Scratch<T>::for_each_thread(threads, call.width, arena)) {}

  void run(int64_t item) {
    x.select(call.x, call.grad_x, item, call.n);
    y.select(call.y, call.grad_y, item, call.m);
    prepare_both(x, y, threads);
    T* log_sums = static_cast<T*>(call.log_sums) + item * call.n;
    if (!call.grad) {
      parallel_for(x.tiles(), threads, [&](int64_t tile, int worker) { forward(tile, log_sums, scratch[worker]); });
      return;
    }
    const T* grad = static_cast<const T*>(call.grad) + item * call.n;
    for_all_tiles(y.tiles(), x.tiles(), threads, [&](int64_t y_tile, int64_t x_tile, int worker) {
      backward({y, x, y_tile, x_tile, scratch[worker]}, log_sums, grad);
    });
    for (int64_t tile = 0; tile < x.tiles(); ++tile) x.write_grad(tile);
    for (int64_t tile = 0; tile < y.tiles(); ++tile) y.write_grad(tile);
  }

 private:
  static constexpr T kPerNat = T(1 / kLn2);
  static constexpr T kLeftOut = -std::numeric_limits<T>::infinity();
  static constexpr int kTogether = 4;  // rows whose exponentials are taken together

  // Returns a tile of scores. Rows that add nothing pad it to a multiple of kTogether.
  T* scores(const TilePair<T>& pair) const {
    T* tile = pair.scratch.tiles[0];
    measure_pairs<T, Measure::dot>(y.panel(pair.a), x.panel(pair.b), call.width, tile);
    for (int i = 0; pair.a == pair.b && i < least(pair.rows, pair.columns); ++i) tile[i * kTile + i] = kLeftOut;
    for (int at = pair.rows * kTile; at < round_up(pair.rows, kTogether) * kTile; ++at) tile[at] = kLeftOut;
    return tile;
  }

  // Each sum is held as exp(peak) * total, where the peak is the highest score so far.
  void forward(int64_t x_tile, T* log_sums, const Scratch<T>& memory) const {
    alignas(64) T peaks[kTile], totals[kTile] = {};
    for (T& peak : peaks) peak = std::numeric_limits<T>::lowest();
    for (int64_t y_tile = 0; y_tile < y.tiles(); ++y_tile) {
      const TilePair<T> pair{y, x, y_tile, x_tile, memory};
      const T* tile = scores(pair);
      for (int j = 0; j < pair.columns; j += kLanes<T>) {
        Vec<T> peak = load(peaks + j), total{};
        for (int i = 0; i < pair.rows; i += kTogether) {
          const T* four = tile + i * kTile + j;
          peak = most(peak, most(most(load(four), load(four + kTile)), most(load(four + 2 * kTile), load(four + 3 * kTile))));
        }
        for (int i = 0; i < pair.rows; i += kTogether) {
          Vec<T> terms[kTogether];
          ARPO_UNROLL for (int r = 0; r < kTogether; ++r) terms[r] = (load(tile + (i + r) * kTile + j) - peak) * kPerNat;
          exp2_negative<T>(terms);
          ARPO_UNROLL for (const Vec<T> term : terms) total += term;
        }
        store(totals + j, total + load(totals + j) * exp2_negative<T>((load(peaks + j) - peak) * kPerNat));
        store(peaks + j, peak);
      }
    }
    for (int j = 0; j < x.size(x_tile); ++j) log_sums[x_tile * kTile + j] = peaks[j] + std::log(totals[j]);
  }

  void backward(const TilePair<T>& pair, const T* log_sums, const T* grad) const {
    T* tile = scores(pair);
    for (int j = 0; j < pair.columns; j += kLanes<T>) {
      const Vec<T> log_sum = load(log_sums + pair.b * kTile + j, pair.columns - j);
      const Vec<T> factor = -load(grad + pair.b * kTile + j, pair.columns - j);
      for (int i = 0; i < pair.rows; i += kTogether) {
        Vec<T> shares[kTogether];
        ARPO_UNROLL for (int r = 0; r < kTogether; ++r) shares[r] = (load(tile + (i + r) * kTile + j) - log_sum) * kPerNat;
        exp2_negative<T>(shares);
        ARPO_UNROLL for (int r = 0; r < kTogether; ++r) store(tile + (i + r) * kTile + j, shares[r] * factor);
      }
    }
    pair.subtract_products(tile);
  }

  const Call& call;
  int threads;
  Points<T> x, y;
  Scratch<T>* scratch;
};
