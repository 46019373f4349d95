#include "runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace arpo {
namespace {

// torch's OpenMP team spins between its parallel regions, so a pool of our own would fight it for
// the cores. We borrow the team through its C entry point, found at run time.
using OpenMpParallel = void (*)(void (*)(void*), void*, unsigned, unsigned);
OpenMpParallel openmp_parallel = nullptr;

// Kernel values underflow routinely, and x86 is very slow on subnormal numbers.
struct FlushSubnormals {
#if defined(__x86_64__)
  unsigned saved = _mm_getcsr();
  FlushSubnormals() { _mm_setcsr(saved | _MM_FLUSH_ZERO_ON); }
  ~FlushSubnormals() { _mm_setcsr(saved); }
#endif
};

struct Block {
  void* memory = nullptr;
  size_t bytes = 0;
  void release() { free(memory), memory = nullptr, bytes = 0; }
  ~Block() { release(); }
};
thread_local Block block;

struct Job {
  int64_t count;
  void (*run)(void*, int64_t, int);
  void* context;
  std::atomic<int64_t> next_task{0};
  std::atomic<int> next_worker{0};
};

void work(void* argument) {
  Job& job = *static_cast<Job*>(argument);
  [[maybe_unused]] FlushSubnormals flush;
  const int worker = job.next_worker++;
  for (int64_t task; (task = job.next_task++) < job.count;) job.run(job.context, task, worker);
}

void work_on_fresh_threads(Job& job, int threads) {
  constexpr int kMostHelpers = 255;
  pthread_t helpers[kMostHelpers];
  auto start = [](void* argument) -> void* { return work(argument), nullptr; };
  int started = 0;
  while (started < std::min(threads - 1, kMostHelpers) &&
         pthread_create(&helpers[started], nullptr, start, &job) == 0)
    ++started;
  work(&job);
  while (started > 0) pthread_join(helpers[--started], nullptr);
}

}  // namespace

void start_runtime() {
  openmp_parallel = reinterpret_cast<OpenMpParallel>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  // The team does not survive a fork: a child that called on it would wait for ever.
  pthread_atfork(nullptr, nullptr, [] { openmp_parallel = nullptr; });
}

void run_tasks(int64_t count, int threads, void (*run)(void*, int64_t, int), void* context) {
  Job job{count, run, context};
  if (threads <= 1 || count <= 1)
    work(&job);
  else if (openmp_parallel)
    openmp_parallel(work, &job, threads, 0);
  else
    work_on_fresh_threads(job, int(std::min<int64_t>(threads, count)));
}

char* borrow_memory(size_t bytes) {
  if (bytes > block.bytes) {
    block.release();
    if (posix_memalign(&block.memory, 64, bytes) != 0) throw std::bad_alloc();
    block.bytes = bytes;
    prefer_huge_pages(block.memory, bytes);
  }
  return static_cast<char*>(block.memory);
}

void return_memory() {
  constexpr size_t kMostKept = 16 << 20;
  if (block.bytes > kMostKept) block.release();
}

void prefer_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const uintptr_t begin = (uintptr_t(start) + kHugePage - 1) & ~(kHugePage - 1);
  const uintptr_t end = (uintptr_t(start) + bytes) & ~(kHugePage - 1);
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace arpo
