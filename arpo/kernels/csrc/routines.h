// The kernels, built once in the namespace of each instruction set. The including file gives
// kVectorBytes, kRegisters and root().
// clang-format off
#include "simd.h"
#include "schedule.h"
#include "products.h"
#include "points.h"
#include "profile.h"
#include "median.h"
#include "hsic.h"
#include "distances.h"
#include "neighbours.h"
#include "negatives.h"
// clang-format on

template <class T>
constexpr Routines kRoutinesOf = {
    run_batch<Hsic<T>>, run_distances<T>, run_batch<Median<T>>, run_batch<Neighbours<T>>, run_batch<Negatives<T>>,
};

const Routines routines[2] = {kRoutinesOf<float>, kRoutinesOf<double>};
