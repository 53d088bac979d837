// A route for torch.cat, and so for torch.stack and the backward of unbind and split.
//
// PyTorch's kernel moves single elements unless every piece is contiguous. Attention's gradients
// are not, and joining those of a ViT takes it four times as long as their bytes need.
#include "runtime/eligibility.h"
#include "runtime/launch.h"
#include "runtime/routing.h"

namespace fastops {
namespace {

const Op kCat("cat");

// Each piece takes a launch of its own, which a smaller one would not repay.
constexpr int64_t kMinPieceElements = 1 << 20;
// Pieces that alternate more often than this would share cache lines, and each write a part.
constexpr int64_t kMinRunBytes = 128;

// Whether the pieces can be joined along `dim` with no promotion.
bool fit_together(c10::ArrayRef<c10::IValue> pieces, int64_t dim) {
  const at::Tensor& first = pieces[0].toTensor();
  return std::ranges::all_of(pieces, [&](const c10::IValue& value) {
    const at::Tensor& piece = value.toTensor();
    if (piece.dim() != first.dim() || piece.scalar_type() != first.scalar_type()) return false;
    at::DimVector sizes(piece.sizes());
    sizes[dim] = first.size(dim);
    return first.sizes().equals(sizes);
  });
}

Outcome cat(c10::ArrayRef<c10::IValue> pieces, int64_t dim) {
  int64_t numel = 0;
  for (const c10::IValue& piece : pieces) numel += piece.toTensor().numel();
  if (numel < kMinPieceElements * std::max<int64_t>(pieces.size(), 1))
    return "the pieces are small";

  const at::Tensor& first = pieces[0].toTensor();
  at::MemoryFormat format = first.suggest_memory_format();
  for (const c10::IValue& piece : pieces) {
    if (const Reason reason = check_tensor(piece.toTensor())) return reason;
    if (piece.toTensor().suggest_memory_format() != format) format = at::MemoryFormat::Contiguous;
  }
  if (dim < 0) dim += first.dim();
  if (dim < 0 || dim >= first.dim() || !fit_together(pieces, dim)) {
    return "the pieces differ in shape or dtype";
  }
  const auto is_contiguous = [&](const c10::IValue& x) {
    return x.toTensor().is_contiguous(format);
  };
  if (std::ranges::all_of(pieces, is_contiguous)) return "PyTorch's kernel is as fast";

  at::DimVector sizes(first.sizes());
  sizes[dim] = 0;
  for (const c10::IValue& piece : pieces) sizes[dim] += piece.toTensor().size(dim);
  const at::Tensor out = device::allocate(sizes, format, first.scalar_type(), first.device());
  const auto has_short_runs = [&](const c10::IValue& x) {
    return x.toTensor().size(dim) * out.stride(dim) * out.element_size() < kMinRunBytes;
  };
  if (std::ranges::any_of(pieces, has_short_runs)) return "the pieces alternate in memory";
  int64_t start = 0;
  for (const c10::IValue& value : pieces) {
    const at::Tensor& piece = value.toTensor();
    const at::Tensor place = out.narrow(dim, start, piece.size(dim));
    if (const Reason reason = launch(kCat, kernels::copy, place, piece)) return reason;
    start += piece.size(dim);
  }
  return out;
}

const Route kCatRoute(RouteKind::kCopy, kCat, "cat", [](Route::Values values) {
  return cat(values[0].toListRef(), values[1].toInt());
});

}  // namespace
}  // namespace fastops
