#include "fuse/keeping.h"

namespace fastops::fused {

Keeping::Watch::Watch(std::shared_ptr<Keeping> keeping) : keeping_(std::move(keeping)) {
  const std::lock_guard lock(keeping_->mutex_);
  keeps_copies_ = keeping_->originals_ != Originals::kLeftAlone;
  if (keeping_->originals_ == Originals::kNotSeenYet) {
    place_ = keeping_->first_calls_.insert(keeping_->first_calls_.end(), this);
  }
}

Keeping::Watch::~Watch() {
  if (!place_) return;
  const std::lock_guard lock(keeping_->mutex_);
  settle();
  keeping_->first_calls_.erase(*place_);
}

void Keeping::Watch::add(const at::Tensor& original) {
  const c10::VariableVersion& counter = original.unsafeGetTensorImpl()->version_counter();
  const std::lock_guard lock(keeping_->mutex_);
  versions_.emplace_back(counter, counter.current_version());
}

bool Keeping::Watch::is_overwritten() const {
  return std::ranges::any_of(
      versions_, [](const auto& seen) { return seen.first.current_version() != seen.second; });
}

// When the first of the calls ends, the model's forward is over.
void Keeping::Watch::settle() {
  if (keeping_->originals_ != Originals::kNotSeenYet) return;
  const bool any = std::ranges::any_of(keeping_->first_calls_, &Watch::is_overwritten);
  keeping_->originals_ = any ? Originals::kOverwritten : Originals::kLeftAlone;
}

void Keeping::Watch::check_before_backward() {
  const std::lock_guard lock(keeping_->mutex_);
  settle();
  if (!is_overwritten()) return;
  keeping_->originals_ = Originals::kOverwritten;
  TORCH_CHECK(keeps_copies_,
              "one of the variables needed for gradient computation has been modified by an "
              "inplace operation. A chain that fastops.convert fused kept it, because earlier "
              "calls left it alone. Later calls will keep a copy.");
}

}  // namespace fastops::fused
