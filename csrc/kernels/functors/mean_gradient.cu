// mean's backward.
#include "kernels/api.h"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename To, typename From>
struct Scale {
  using Out = To;
  using Inputs = std::tuple<From>;
  static constexpr map::Traits kTraits{};
  Math<To> factor;

  FASTOPS_DEVICE Math<To> operator()(From x) const { return widen(x) * factor; }
};

Status mean_gradient(const Context& context, const TensorView& out, const TensorView& grad,
                     int64_t terms) {
  map::Problem problem(out, {&grad});
  return dispatch_float(out.dtype, [&](auto t) {
    using T = decltype(t);
    const Math<T> factor = Math<T>{1} / static_cast<Math<T>>(terms);
    return grad.dtype == out.dtype ? map::run(Scale<T, T>{factor}, problem, context)
                                   : map::run(Scale<T, Math<T>>{factor}, problem, context);
  });
}

}  // namespace fastops::kernels
