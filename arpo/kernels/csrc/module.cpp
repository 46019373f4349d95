// The Python binding. It takes addresses and sizes, so it knows nothing of torch. _cpu.py is its
// only caller, and answers for them being right.
#include <Python.h>

#include <new>

#include "api.h"
#include "runtime.h"

namespace arpo {
namespace {

struct InstructionSet {
  const char* name;
  const Routines* routines;
};

InstructionSet supported[3];  // fastest first
int supported_count = 0;

void find_instruction_sets() {
  supported_count = 0;
#if defined(__x86_64__)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    supported[supported_count++] = {"avx512", avx512::routines};
  if (has_avx2) supported[supported_count++] = {"avx2", avx2::routines};
#endif
  supported[supported_count++] = {"portable", portable::routines};
}

// Reads positional arguments in order. Braced initialisers evaluate from left to right.
struct Arguments {
  PyObject* const* items;
  Py_ssize_t left;

  int64_t integer() { return left-- > 0 ? PyLong_AsLongLong(*items++) : 0; }
  double real() { return left-- > 0 ? PyFloat_AsDouble(*items++) : 0; }
  bool flag() { return integer() != 0; }
  void* address() { return reinterpret_cast<void*>(integer()); }
  const bool* mask() { return static_cast<const bool*>(address()); }
  int64_t* integers() { return static_cast<int64_t*>(address()); }
  Variable variable() {
    return {address(), integer(), Kernel(integer()), address(), real(), address(), address()};
  }
};

// Every call ends with the instruction set's index and whether the arrays are float64.
template <class Call>
PyObject* dispatch(Arguments& in, const Call& call, void (*Routines::*routine)(const Call&)) {
  const int64_t choice = in.integer();
  const bool is_double = in.flag();
  if (PyErr_Occurred()) return nullptr;
  if (in.left != 0 || choice < 0 || choice >= supported_count) {
    PyErr_SetString(PyExc_TypeError, "wrong arguments for the compiled kernels; rebuild arpo");
    return nullptr;
  }
  bool out_of_memory = false;
  Py_BEGIN_ALLOW_THREADS;
  try {
    (supported[choice].routines[is_double].*routine)(call);
  } catch (const std::bad_alloc&) {
    out_of_memory = true;
  }
  Py_END_ALLOW_THREADS;
  if (out_of_memory) return PyErr_NoMemory();
  return Py_BuildValue("");
}

PyObject* hsic(PyObject*, PyObject* const* items, Py_ssize_t count) {
  Arguments in{items, count};
  const HsicCall call{in.integer(), in.integer(), {in.variable(), in.variable()}, in.mask(),
                      in.flag(),    in.flag(),    in.address(),                   int(in.integer())};
  return dispatch(in, call, &Routines::hsic);
}

PyObject* distances(PyObject*, PyObject* const* items, Py_ssize_t count) {
  Arguments in{items, count};
  const DistanceCall call{in.integer(), in.integer(), in.integer(), in.integer(),     in.address(),
                          in.address(), in.flag(),    in.address(), in.address(),     in.flag(),
                          in.address(), in.address(), int(in.integer())};
  if (!call.grad) prefer_huge_pages(call.distances, call.batch * call.n * call.m * sizeof(float));
  return dispatch(in, call, &Routines::distances);
}

PyObject* median(PyObject*, PyObject* const* items, Py_ssize_t count) {
  Arguments in{items, count};
  const MedianCall call{in.integer(), in.integer(), in.integer(),  in.address(),
                        in.mask(),    in.address(), in.integers(), int(in.integer())};
  return dispatch(in, call, &Routines::median);
}

PyObject* neighbours(PyObject*, PyObject* const* items, Py_ssize_t count) {
  Arguments in{items, count};
  const NeighbourCall call{in.integer(), in.integer(),  in.integer(),     in.integer(), in.address(),
                           in.address(), in.flag(),     in.integer(),     in.address(), in.integers(),
                           in.address(), in.integers(), int(in.integer())};
  return dispatch(in, call, &Routines::neighbours);
}

PyObject* negatives(PyObject*, PyObject* const* items, Py_ssize_t count) {
  Arguments in{items, count};
  const NegativesCall call{in.integer(), in.integer(), in.integer(), in.integer(), in.address(),     in.address(),
                           in.address(), in.address(), in.address(), in.address(), int(in.integer())};
  return dispatch(in, call, &Routines::negatives);
}

PyObject* instruction_sets(PyObject*, PyObject*) {
  PyObject* names = PyTuple_New(supported_count);
  for (int i = 0; names && i < supported_count; ++i)
    PyTuple_SetItem(names, i, PyUnicode_FromString(supported[i].name));
  return names;
}

template <class F>
PyCFunction as_method(F function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

PyMethodDef methods[] = {
    {"hsic", as_method(hsic), METH_FASTCALL, nullptr},
    {"distances", as_method(distances), METH_FASTCALL, nullptr},
    {"median", as_method(median), METH_FASTCALL, nullptr},
    {"neighbours", as_method(neighbours), METH_FASTCALL, nullptr},
    {"negatives", as_method(negatives), METH_FASTCALL, nullptr},
    {"instruction_sets", instruction_sets, METH_NOARGS, nullptr},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace arpo

PyMODINIT_FUNC PyInit__native() {
  arpo::start_runtime();
  arpo::find_instruction_sets();
  return PyModule_Create(&arpo::definition);
}
