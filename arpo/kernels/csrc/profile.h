// Every kernel as a function of the squared distance. _formulas.py has the same in PyTorch.

template <class T>
struct Profile {
  struct Point {
    Vec<T> value, slope;
  };

  Kernel kernel = Kernel::rbf;
  T rate = 0;

  Profile() = default;
  Profile(Kernel kernel, double sigma) : kernel(kernel) {
    if (kernel == Kernel::rbf) rate = T(-0.5 / (sigma * sigma * kLn2));
    if (kernel == Kernel::laplace) rate = T(-1 / (sigma * kLn2));
    if (kernel == Kernel::imq) rate = T(1 / (sigma * sigma));
    if (!(sigma > 0)) rate = std::numeric_limits<T>::quiet_NaN();
  }

  // The squared distance below which the kernel is smooth and nearly flat. Others have a cusp at 0,
  // or no scale.
  static T resolution(Kernel kernel, double sigma) {
    return kernel == Kernel::rbf || kernel == Kernel::imq ? T(sigma * sigma) : 0;
  }

  ARPO_INLINE Point at(Vec<T> squared) const {
    const Vec<T> zero{};
    switch (kernel) {
      case Kernel::rbf: {
        const Vec<T> value = exp2_negative<T>(squared * rate);
        return {value, value * (rate * T(kLn2))};
      }
      case Kernel::laplace: {
        const Vec<T> distance = root(squared), value = exp2_negative<T>(distance * rate);
        return {value, squared == 0 ? zero : value * (rate * T(kLn2 / 2)) / distance};
      }
      case Kernel::imq: {
        const Vec<T> value = 1 / Vec<T>(root(1 + squared * rate));
        return {value, value * value * value * (rate * T(-0.5))};
      }
      case Kernel::linear:
        return {squared * T(-0.5), splat(T(-0.5))};
      case Kernel::distance: {
        const Vec<T> distance = root(squared);
        return {-distance, squared == 0 ? zero : T(-0.5) / distance};
      }
      default:
        return {squared == 0 ? splat(T(1)) : zero, zero};
    }
  }

  // At several consecutive vectors. kRbf spares the usual case the choice of kernel.
  template <bool kRbf, int kCount>
  ARPO_INLINE void at(const T* squared, Point (&points)[kCount]) const {
    if constexpr (kRbf) {
      Vec<T> values[kCount];
      ARPO_UNROLL for (int c = 0; c < kCount; ++c) values[c] = load(squared + c * kLanes<T>) * rate;
      exp2_negative<T>(values);
      ARPO_UNROLL for (int c = 0; c < kCount; ++c) points[c] = {values[c], values[c] * (rate * T(kLn2))};
    } else {
      ARPO_UNROLL for (int c = 0; c < kCount; ++c) points[c] = at(load(squared + c * kLanes<T>));
    }
  }

  T at(T squared) const { return at(splat(squared)).value[0]; }
};
