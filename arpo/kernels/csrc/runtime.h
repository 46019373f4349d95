// Threads and memory. This code is built once, for the baseline instruction set.
#pragma once
#include <cstddef>
#include <cstdint>

namespace arpo {

void start_runtime();

// Calls run(context, task, worker) for each task below `count`, with `worker` below `threads`.
void run_tasks(int64_t count, int threads, void (*run)(void*, int64_t, int), void* context);

// The calling thread's working memory, aligned to a cache line. Throws std::bad_alloc.
// A small block is kept for the next call: fresh pages can cost more than the call itself.
char* borrow_memory(size_t bytes);
void return_memory();

// Page faults cost more than the arithmetic on a large fresh array; huge pages avoid most.
void prefer_huge_pages(void* start, size_t bytes);

}  // namespace arpo
