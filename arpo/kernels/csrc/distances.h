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
        x(call.n, call.width, call.grad_x, arena),
        other(call.y ? call.m : 0, call.width, call.grad_y, arena),
        y(call.y ? other : x),
        scratch(Scratch<T>::for_each_thread(threads, call.width, arena)) {}

  void run(int64_t item) {
    x.select(static_cast<const T*>(call.x) + item * call.n * call.width, call.n);
    if (call.y) other.select(static_cast<const T*>(call.y) + item * call.m * call.width, call.m);
    const Points<T>& larger = call.m > call.n ? y : x;
    x.centre_on(larger);
    if (call.y) other.centre_on(larger);
    for_each_tile([&](const Points<T>& points, int64_t tile) { points.prepare(tile); });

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

    if (!call.grad) return;
    for_each_tile([&](const Points<T>& points, int64_t tile) {
      T* grad = static_cast<T*>(&points == &x ? call.grad_x : call.grad_y);
      if (grad) points.write_grad(tile, grad + item * points.n * call.width);
    });
  }

 private:
  template <class F>
  void for_each_tile(F body) {
    parallel_for(x.tiles() + other.tiles(), threads, [&](int64_t tile, int) {
      tile < x.tiles() ? body(x, tile) : body(other, tile - x.tiles());
    });
  }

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
