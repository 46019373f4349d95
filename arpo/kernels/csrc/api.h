// What the Python binding asks of the kernels. Every array is contiguous and row-major.
#pragma once
#include <cstdint>

namespace arpo {

// In the order of KERNELS in _spec.py.
enum class Kernel { rbf, laplace, imq, linear, distance, label };

struct Variable {
  const void* rows;  // (batch, n, width)
  int64_t width;
  Kernel kernel;
  const void* sigmas;  // (batch), or null where `sigma` serves the whole batch
  double sigma;        // 0 asks for the median rule
  void* grad;        // (batch, n, width), or null
  void* sigma_grad;  // (batch), or null
};

struct HsicCall {
  int64_t batch, n;
  Variable side[2];
  const bool* mask;  // (batch, n), or null
  bool unbiased, normalize;
  void* value;  // (batch)
  int threads;
};

// A forward call where `grad` is null, and otherwise a backward call that reads `distances`.
struct DistanceCall {
  int64_t batch, n, m, width;
  const void *x, *y;  // y is null for a set against itself
  bool squared;
  void* distances;  // (batch, n, m)
  const void* grad;
  bool uniform_grad;  // `grad` is one number, as sum() and mean() send
  void *grad_x, *grad_y;
  int threads;
};

struct MedianCall {
  int64_t batch, n, width;
  const void* rows;
  const bool* mask;
  void* sigma;     // (batch)
  int64_t* pairs;  // (batch, 2, 2), as in Median of _spec.py
  int threads;
};

// Finds the k nearest where `radii` is null, and otherwise counts the points within them.
struct NeighbourCall {
  int64_t batch, n, m, width;
  const void *x, *y;  // y is null for a set against itself
  bool max_norm;
  int64_t k;
  void* distances;    // (batch, n, k)
  int64_t* indices;   // (batch, n, k)
  const void* radii;  // (batch, n)
  int64_t* counts;    // (batch, n)
  int threads;
};

// A forward call where `grad` is null, and otherwise a backward call that reads `log_sums`.
struct NegativesCall {
  int64_t batch, n, m, width;
  const void *x, *y;
  void* log_sums;    // (batch, n)
  const void* grad;  // (batch, n)
  void *grad_x, *grad_y;
  int threads;
};

struct Routines {
  void (*hsic)(const HsicCall&);
  void (*distances)(const DistanceCall&);
  void (*median)(const MedianCall&);
  void (*neighbours)(const NeighbourCall&);
  void (*negatives)(const NegativesCall&);
};

// Each holds the float32 routines, then the float64 ones.
namespace portable { extern const Routines routines[2]; }
namespace avx2 { extern const Routines routines[2]; }
namespace avx512 { extern const Routines routines[2]; }

}  // namespace arpo
