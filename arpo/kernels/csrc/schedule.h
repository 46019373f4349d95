// Who works on what, and in which memory. No two tasks that run together write to the same rows,
// so there are no atomics and no per-thread copies of a gradient, and results repeat exactly.

constexpr int kTile = 64;
constexpr int kTileArea = kTile * kTile;

template <class F>
void parallel_for(int64_t count, int threads, F body) {
  if (threads == 1) {
    for (int64_t task = 0; task < count; ++task) body(task, 0);
    return;
  }
  run_tasks(
      count, threads,
      [](void* context, int64_t task, int worker) { (*static_cast<F*>(context))(task, worker); },
      &body);
}

// Calls body(a, b, worker) for every pair of tiles b <= a of one set. Groups of tiles meet as in
// a round-robin tournament, so each is in one task a round.
template <class F>
void for_lower_tiles(int64_t tiles, int threads, F body) {
  const int64_t groups = threads == 1 || tiles == 1 ? 1 : least<int64_t>(2 * threads, tiles + tiles % 2);
  auto meet = [&](int64_t g, int64_t h, int worker) {
    for (int64_t a = g * tiles / groups; a < (g + 1) * tiles / groups; ++a)
      for (int64_t b = h * tiles / groups; b < least(a + 1, (h + 1) * tiles / groups); ++b)
        body(a, b, worker);
  };
  parallel_for(groups, threads, [&](int64_t g, int worker) { meet(g, g, worker); });
  const int64_t rounds = groups - 1;
  for (int64_t round = 0; round < rounds; ++round)
    parallel_for(groups / 2, threads, [&](int64_t table, int worker) {
      const int64_t g = (round + table) % rounds;
      const int64_t h = table == 0 ? rounds : (round + rounds - table) % rounds;
      meet(most(g, h), least(g, h), worker);
    });
}

// Calls body(a, b, worker) for every tile a of one set and b of another, by a Latin square.
template <class F>
void for_all_tiles(int64_t rows, int64_t columns, int threads, F body) {
  const int64_t groups = least<int64_t>(threads, least(rows, columns));
  for (int64_t round = 0; round < groups; ++round)
    parallel_for(groups, threads, [&](int64_t g, int worker) {
      const int64_t h = (g + round) % groups;
      for (int64_t a = g * rows / groups; a < (g + 1) * rows / groups; ++a)
        for (int64_t b = h * columns / groups; b < (h + 1) * columns / groups; ++b)
          body(a, b, worker);
    });
}

// Hands out pieces of one allocation. Without memory, it only adds up their sizes.
struct Arena {
  char* memory = nullptr;
  size_t used = 0;

  template <class T>
  T* take(int64_t count) {
    T* piece = memory ? reinterpret_cast<T*>(memory + used) : nullptr;
    used += ceil_div(count * sizeof(T), 64) * 64;
    return piece;
  }
};

// Runs a Routine on each item of a batch: an item to a thread where that keeps the threads busy,
// and otherwise all threads on one item at a time.
template <class Routine>
void run_batch(const typename Routine::Call& call) {
  constexpr double kWorkPerThread = 4e5;  // multiply-adds that repay waking a thread
  const double work = Routine::work(call);
  const int threads = int(most(1.0, least<double>(call.threads, call.batch * work / kWorkPerThread)));
  const bool by_item =
      call.batch % threads == 0 || call.batch >= 8 * threads || work < threads * kWorkPerThread;
  const int outer = by_item ? threads : 1, inner = by_item ? 1 : threads;

  Arena measure;
  Routine(call, inner, measure);
  char* memory = borrow_memory(measure.used * outer);
  const int64_t tasks = least<int64_t>(call.batch, 8 * outer);
  auto run = [&](int64_t task, int worker) {
    Arena arena{memory + worker * measure.used};
    Routine routine(call, inner, arena);
    for (int64_t item = task * call.batch / tasks; item < (task + 1) * call.batch / tasks; ++item)
      routine.run(item);
  };
  run_tasks(
      tasks, outer,
      [](void* context, int64_t task, int worker) { (*static_cast<decltype(run)*>(context))(task, worker); },
      &run);
  return_memory();
}
