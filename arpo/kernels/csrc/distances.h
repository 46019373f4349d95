// Pairwise distances and their backward pass. A set against itself is done on the lower triangle
// and mirrored, which also makes it exactly symmetric.

template <class T>
class Distances {
 public:
  using Call = DistanceCall;

  static double work(const Call& call) {
    return (double(call.n) * call.m + 16.0 * (call.n + call.m)) * (call.width + 16);
  }

  Distances(const Call& call, int threads, Arena& arena)
      : call(call),
        threads(threads),
        x(call.n, call.width, euclidean_method(call.width), uses(call, call.grad_x), arena),
        other(call.y ? call.m : 0, call.width, euclidean_method(call.width), uses(call, call.grad_y), arena),
        y(call.y ? other : x),
        scratch(Scratch<T>::for_each_thread(threads, call.width, arena)) {}

  void run(int64_t item) {
    x.select(call.x, call.grad_x, item, call.n);
    if (call.y) other.select(call.y, call.grad_y, item, call.m);
    const Points<T>& larger = call.m > call.n ? y : x;
    x.centre_on(larger);
    if (call.y) other.centre_on(larger);
    prepare_both(x, other, threads);

    start = item * call.n * call.m;
    auto visit = [&](int64_t a, int64_t b, int worker) {
      const TilePair<T> pair{x, y, a, b, scratch[worker]};
      call.grad ? backward(pair) : forward(pair);
    };
    if (!call.y)
      for_lower_tiles(x.tiles(), threads, visit);
    else if (call.grad)
      for_all_tiles(x.tiles(), y.tiles(), threads, visit);
    else
      for_any_tiles(visit);

    for (int64_t tile = 0; tile < x.tiles(); ++tile) x.write_grad(tile);
    for (int64_t tile = 0; tile < other.tiles(); ++tile) other.write_grad(tile);
  }

 private:
  static Uses uses(const Call& call, const void* grad) { return {!call.grad, call.grad != nullptr, grad != nullptr}; }

  // Forward tiles share no output, so even one row of them can be split among the threads.
  template <class F>
  void for_any_tiles(F body) {
    const int64_t count = x.tiles() * y.tiles(), tasks = least<int64_t>(count, 4 * threads);
    parallel_for(tasks, threads, [&](int64_t task, int worker) {
      for (int64_t tile = task * count / tasks; tile < (task + 1) * count / tasks; ++tile)
        body(tile / y.tiles(), tile % y.tiles(), worker);
    });
  }

  int64_t corner(int64_t a, int64_t b) const { return start + (a * call.m + b) * kTile; }

  void write(const T* tile, int rows, int columns, int64_t at) const {
    T* out = static_cast<T*>(call.distances) + at;
    const int64_t stride = call.m;
    for (int i = 0; i < rows; ++i)
      for (int j = 0; j < columns; j += kLanes<T>)
        store(out + i * stride + j, load(tile + i * kTile + j), columns - j);
  }

  void read(const void* matrix, int rows, int columns, int64_t at, T* tile) const {
    const T* in = static_cast<const T*>(matrix) + at;
    const int64_t stride = call.m;
    for (int i = 0; i < rows; ++i)
      for (int j = 0; j < columns; j += kLanes<T>)
        store(tile + i * kTile + j, load(in + i * stride + j, columns - j));
  }

  template <class F>
  static ARPO_INLINE void for_each_vector(const TilePair<T>& pair, F body) {
    const int rows = pair.rows, columns = pair.columns;
    for (int i = 0; i < rows; ++i)
      for (int j = 0; j < columns; j += kLanes<T>) body(i * kTile + j);
  }

  void forward(const TilePair<T>& pair) const {
    T *tile = pair.scratch.tiles[0], *mirror = pair.scratch.tiles[1];
    pair.squared_distances(tile);
    if (!call.squared) for_each_vector(pair, [=](int at) { store(tile + at, root(load(tile + at))); });
    write(tile, pair.rows, pair.columns, corner(pair.a, pair.b));
    if (call.y || pair.diagonal) return;
    transpose_tile(tile, pair.rows, pair.columns, mirror);
    write(mirror, pair.columns, pair.rows, corner(pair.b, pair.a));
  }

  void backward(const TilePair<T>& pair) const {
    T *weights = pair.scratch.tiles[0], *tile = pair.scratch.tiles[1];
    if (call.uniform_grad) {
      const Vec<T> grad = splat(*static_cast<const T*>(call.grad) * (call.y ? 1 : 2));
      for_each_vector(pair, [=](int at) { store(weights + at, grad); });
    } else {
      read(call.grad, pair.rows, pair.columns, corner(pair.a, pair.b), weights);
      if (!call.y) {
        T* mirror = pair.scratch.tiles[2];
        read(call.grad, pair.columns, pair.rows, corner(pair.b, pair.a), tile);
        transpose_tile(tile, pair.columns, pair.rows, mirror);
        for_each_vector(pair, [=](int at) { store(weights + at, load(weights + at) + load(mirror + at)); });
      }
    }
    read(call.distances, pair.rows, pair.columns, corner(pair.a, pair.b), tile);
    if (call.squared) {
      for_each_vector(pair, [=](int at) { store(weights + at, 2 * load(weights + at)); });
    } else {
      for_each_vector(pair, [=](int at) {
        const Vec<T> distance = load(tile + at);
        store(weights + at, distance == 0 ? Vec<T>{} : load(weights + at) / distance);
        store(tile + at, distance * distance);
      });
    }
    pair.add_gradients(weights, pair.holds_near_pair(tile));
  }

  const Call& call;
  int threads;
  Points<T> x, other;
  const Points<T>& y;
  Scratch<T>* scratch;
  int64_t start = 0;
};

// The forward pass where one set has so few points that copying the other into panels would cost
// more than the distances do. It takes differences of the rows where they lie, in one pass.
template <class T>
class FewDistances {
 public:
  using Call = DistanceCall;

  static bool suits(const Call& call) {
    const int64_t few = least<int64_t>(8, call.width / 4);
    return !call.grad && least(call.n, call.m) <= few && call.width >= most(kNarrow + 1, kLanes<T>);
  }

  static double work(const Call& call) { return 2.0 * call.n * call.m * call.width; }

  FewDistances(const Call& call, int threads, Arena&) : call(call), threads(threads) {}

  void run(int64_t item) const {
    const T* x = static_cast<const T*>(call.x) + item * call.n * call.width;
    const T* y = call.y ? static_cast<const T*>(call.y) + item * call.m * call.width : x;
    T* out = static_cast<T*>(call.distances) + item * call.n * call.m;
    const bool x_is_few = call.n <= call.m;
    const T *few = x_is_few ? x : y, *many = x_is_few ? y : x;
    const int64_t few_count = least(call.n, call.m), many_count = most(call.n, call.m);
    const int64_t groups = ceil_div(many_count, kLanes<T>), tasks = least<int64_t>(groups, 4 * threads);
    parallel_for(tasks, threads, [&](int64_t task, int) {
      for (int64_t group = task * groups / tasks; group < (task + 1) * groups / tasks; ++group) {
        const int64_t first = group * kLanes<T>, count = least<int64_t>(kLanes<T>, many_count - first);
        for (int64_t i = 0; i < few_count; ++i) {
          Vec<T> distances = squared_distances(few + i * call.width, many + first * call.width, count);
          if (!call.squared) distances = root(distances);
          if (x_is_few)
            store(out + i * call.m + first, distances, count);
          else
            for (int lane = 0; lane < count; ++lane) out[(first + lane) * call.m + i] = distances[lane];
        }
      }
    });
  }

 private:
  // From one point to each of `count` consecutive rows, which are at most kLanes.
  ARPO_INLINE Vec<T> squared_distances(const T* point, const T* first_row, int64_t count) const {
    const int64_t width = call.width;
    const T* rows[kLanes<T>];
    Vec<T> sums[kLanes<T>];
    ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) rows[r] = first_row + least<int64_t>(r, count - 1) * width, sums[r] = Vec<T>{};
    // The rows are read side by side, which the processor cannot foresee. So later ones are fetched.
    const char* later = reinterpret_cast<const char*>(first_row + 2 * kLanes<T> * width);
    int64_t k = 0;
    for (; k + kLanes<T> <= width; k += kLanes<T>) {
      ARPO_UNROLL for (int bytes = 0; bytes < kLanes<T> * kVectorBytes; bytes += 64) __builtin_prefetch(later + bytes);
      later += kLanes<T> * kVectorBytes;
      const Vec<T> features = load(point + k);
      ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) {
        const Vec<T> gap = features - load(rows[r] + k);
        sums[r] += gap * gap;
      }
    }
    if (k < width) {  // the last vector overlaps the one before it
      const int64_t last = width - kLanes<T>;
      const auto fresh = lane_numbers<T>() >= T(k - last);
      ARPO_UNROLL for (int r = 0; r < kLanes<T>; ++r) {
        const Vec<T> gap = fresh ? load(point + last) - load(rows[r] + last) : 0;
        sums[r] += gap * gap;
      }
    }
    return sum_each<T>(sums);
  }

  const Call& call;
  int threads;
};

template <class T>
void run_distances(const DistanceCall& call) {
  FewDistances<T>::suits(call) ? run_batch<FewDistances<T>>(call) : run_batch<Distances<T>>(call);
}
