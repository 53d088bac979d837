// Multiplying by a number: mean's backward, and sums of one term.
#include "kernels/api.h"
#include "kernels/functors/scaling.h"
#include "kernels/map/run.cuh"

namespace fastops::kernels {

template <typename To, typename From>
struct Scale {
  using Out = To;
  using Inputs = std::tuple<From>;
  static constexpr map::Traits kTraits{};
  Math<To> factor;
  // Adding -0 changes nothing. Adding +0 turns -0 into +0, as a sum that starts from zero does.
  Math<To> zero = -0.0;

  FASTOPS_DEVICE Math<To> operator()(From x) const { return widen(x) * factor + zero; }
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

Status scale_single_terms(const reduce::Problem& sums, const Context& context) {
  const Layout& layout = sums.layout;
  int64_t sizes[kMaxRank], out_strides[kMaxRank], in_strides[kMaxRank];
  for (int d = 0; d < layout.rank(); ++d) {
    sizes[d] = layout[d].size;
    out_strides[d] = layout[d].stride[reduce::kOut];
    in_strides[d] = layout[d].stride[reduce::kIn];
  }
  const DType dtype = sums.in_dtype;
  const auto view = [&](const void* data, const int64_t* strides) {
    return TensorView{const_cast<void*>(data), dtype, width_of(dtype),
                      layout.rank(),           sizes, strides};
  };
  const TensorView in = view(sums.in, in_strides);
  map::Problem problem(view(sums.out, out_strides), {&in});
  return dispatch_float(dtype, [&](auto t) {
    using T = decltype(t);
    return map::run(Scale<T, T>{static_cast<Math<T>>(sums.scale), 0}, problem, context);
  });
}

}  // namespace fastops::kernels
