// Plans the direct kernel, and says when it is the best.
#include <algorithm>

#include "kernels/reduce/pass.h"

namespace fastops::reduce {
namespace {

// Whether a warp that takes neighbouring outputs in this order loads each term from a few lines.
bool gathers_closely(const Layout& kept, int width) {
  return units_touched(kept, kIn, width, kWarpSize, kLineBytes) <= kDirect.max_lines;
}

// Whether the outputs fill the GPU, and can be taken in their own order.
bool suits_output_order(const Input& input, Layout kept) {
  if (kept.numel() < input.small(1) / kLongBatch) return false;
  kept.simplify(kOut);
  return gathers_closely(kept, input.width);
}

// Neighbouring threads should store together, unless they would then load far apart.
bool stores_in_order(const Input& input, const Layout& kept, int64_t terms) {
  if (kept.rank() < 2) return false;
  const bool repeats = kept[kept.rank() - 1].stride[kIn] == 0;
  if (repeats || kept[0].stride[kIn] * kept[0].stride[kOut] == 1) return true;
  // While the cache holds the input, a few scattered loads cost less than one scattered store.
  const bool has_cheap_loads = terms <= kBatch && kept.numel() <= input.small(1) / kBatch;
  return suits_output_order(input, kept) ||
         (has_cheap_loads &&
          units_touched(kept, kOut, input.width, kWarpSize, kSectorBytes) >= kWarpSize / 2);
}

}  // namespace

bool prefers_direct(const Input& input) {
  const Layout& layout = input.layout;
  if (input.is_small(kSmall.direct) || layout.numel() <= kSmall.tiny_elements) return true;
  const Dim& inner = layout[0];
  const bool has_whole_vectors = input.has_whole_vectors();
  const bool is_staged = input.reduces_rows() && plan_flat_run(input);
  const int edge_row = std::max(2 * kVectorBytes / input.width - 1, kDirect.max_edge_row);
  const bool is_short_row =
      inner.size <= edge_row && inner.size * inner.stride[kIn] * input.width <= kLineBytes;
  if (input.reduces_rows() && is_short_row && !is_staged && !has_whole_vectors) return true;

  // Otherwise a large call needs loads that coalesce when threads follow the output's order.
  // Scalar loads of 16 bits take the most instructions for each byte, so they must be few.
  const Layout kept = layout.select(~reduced_dims(layout));
  const bool is_16_bit = input.width == 2;
  if (!input.may_split || input.has_mask || input.is_expanded() || kept.rank() == 0 ||
      (is_16_bit && layout.numel() > kLongBatch * kept.numel()) ||
      !suits_output_order(input, kept)) {
    return false;
  }
  if (inner.stride[kIn] != 1) return true;
  // Whole vectors of outputs are better, if they have 8 elements or are also stored whole.
  if (has_whole_vectors && !input.reduces_rows()) return !is_16_bit && inner.stride[kOut] != 1;
  // The other kernels take outputs in the input's order, which may scatter their stores.
  const bool stores_runs =
      kept[0].stride[kOut] == 1 && (kept.rank() == 1 || kept[1].stride[kOut] == kept[0].size ||
                                    kept[0].size * input.width >= kSectorBytes);
  if (!stores_runs || input.reduces_rows()) return !stores_runs || !is_staged;
  // That leaves misaligned columns. Shifting their vectors pays for 8 elements, stored whole.
  const bool stores_vectors = inner.size % input.vec_size() == 0 || kept.rank() == 1;
  return !is_16_bit || !stores_vectors || plan_flat_run(input);
}

std::optional<Pass> plan_direct(const Input& input) {
  const Layout& layout = input.layout;
  Pass pass = start_pass(input, /*has_inner_dim=*/false);
  const int64_t terms = pass.reduced.numel(), outputs = pass.kept.numel();
  if (pass.reduced.rank() > 1 || pass.kept.rank() > kDirectMaxRank || terms > kDirectMaxTerms ||
      std::max({pass.extent, layout.extent(kMask), layout.extent(kOut)}) > kMaxCount) {
    return std::nullopt;
  }
  if (stores_in_order(input, pass.kept, terms)) pass.kept.simplify(kOut);
  const bool is_close = gathers_closely(pass.kept, input.width);
  // A large call needs more loads in flight than one output has terms [1.24]. Scattered ones would
  // push each other out of the L1.
  const int batch = terms <= kBatch ? kBatch : kLongBatch;
  const bool is_large = outputs * batch > input.small(1.5) && input.may_split;
  const bool is_unrolled = is_large && is_close && terms <= batch && !input.has_mask;
  const int unroll = is_unrolled ? kDirectMaxTerms / batch : 1;
  pass.kernel = DirectPlan{is_unrolled || terms <= kBatch ? batch : kDirectMaxTerms, unroll};
  // An L1 serves scattered loads a line at a time, so a few warps should each have an SM.
  const bool spreads = !is_close && terms > kBatch && outputs <= kWarpSize * input.sm_count;
  const int threads = spreads ? kWarpSize : kDirect.threads;
  pass.grid = {ceil_div<int64_t>(outputs, threads * unroll), threads};
  return pass;
}

}  // namespace fastops::reduce
