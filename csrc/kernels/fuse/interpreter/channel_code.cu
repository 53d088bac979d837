#include "kernels/fuse/interpreter/channel_code.cuh"

#include <algorithm>
#include <vector>

namespace fastops::fuse {

ChannelCode::ChannelCode(const Program& program, std::span<const Step> epilogue,
                         const SlotMap& slots, CastRules rules)
    : plain_(rules), wide_(rules) {
  const std::span steps(program.steps, program.step_count);
  const auto steps_of = [&](int part) {
    return std::ranges::equal_range(steps, part, {}, &Step::part);
  };
  plain_.append(steps_of(1), slots), plain_.append_stop();
  std::vector<Step> last(steps_of(2).begin(), steps_of(2).end());
  last.insert(last.end(), epilogue.begin(), epilogue.end());
  const SlotMap scalars{1, program.row_slot_bytes, 0};
  starts_[0] = append(steps_of(0), scalars);
  starts_[1] = append(last, scalars);
}

ChannelCode::Starts ChannelCode::append(std::span<const Step> steps, const SlotMap& slots) {
  size_t wide_count = steps.size();
  while (wide_count > 0 && width_of(steps[wide_count - 1].type) < 8) --wide_count;
  const auto start_in = [&](auto& code, std::span<const Step> own) {
    if (own.empty()) return kEmpty;
    const int start = code.count;
    code.append(own, slots), code.append_stop();
    return start;
  };
  return {start_in(wide_, steps.first(wide_count)), start_in(plain_, steps.subspan(wide_count))};
}

}  // namespace fastops::fuse
