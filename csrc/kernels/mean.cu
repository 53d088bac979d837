// sum and mean, which differ only in a final scale, and mean's backward.
#include "kernels/kernels.h"
#include "kernels/map/map.cuh"
#include "kernels/reduce/reduce.cuh"

// Here, because summing float and double has these kernels anyway.
template fastops::Status fastops::reduce::add_partials<float>(const Call&);
template fastops::Status fastops::reduce::add_partials<double>(const Call&);

namespace fastops::kernels {

template <typename To, typename From>
struct Scale {
  using Out = To;
  using Inputs = std::tuple<From>;
  Math<To> factor;

  FASTOPS_DEVICE Math<To> operator()(From x) const { return widen(x) * factor; }
};

Status sum(const reduce::Call& call) {
  return dispatch_float(call.problem.in_dtype,
                        [&](auto t) { return reduce::run(reduce::Widen<decltype(t)>{}, call); });
}

Status mean_gradient(DType to, DType from, int64_t terms, const map::Call& call) {
  return dispatch_float(to, [&](auto t) {
    using T = decltype(t);
    const Math<T> factor = Math<T>{1} / static_cast<Math<T>>(terms);
    return from == to ? map::run(Scale<T, T>{factor}, call)
                      : map::run(Scale<T, Math<T>>{factor}, call);
  });
}

}  // namespace fastops::kernels
