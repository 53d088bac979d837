// Lets a model overwrite a tensor that one of its fused chains needs for backward.
//
// Fused, a chain may keep a tensor that eager did not. A 16-bit RMSNorm keeps its input, where
// eager keeps a float32 copy, and so the model may go on with `input += ...`. Copying every time
// would cost much of the gain. So a chain keeps copies until it has seen that the originals are
// left alone.
#pragma once

#include <list>
#include <mutex>

#include "fuse/binding.h"

namespace fastops::fused {

// What one trace has seen of all its calls.
class Keeping {
 public:
  // One call's originals, from its forward until its node is freed.
  class Watch {
   public:
    explicit Watch(std::shared_ptr<Keeping> keeping);
    Watch(const Watch&) = delete;
    ~Watch();

    bool keeps_copies() const { return keeps_copies_; }
    void add(const at::Tensor& original);

    // Throws if backward would read what was overwritten. Under a saved-tensor hook, such as a
    // checkpoint's, autograd does not check that.
    void check_before_backward();

   private:
    bool is_overwritten() const;
    void settle();

    std::shared_ptr<Keeping> keeping_;
    bool keeps_copies_;
    c10::SmallVector<std::pair<c10::VariableVersion, uint32_t>, 2> versions_;
    std::optional<std::list<Watch*>::iterator> place_;
  };

 private:
  enum class Originals { kNotSeenYet, kLeftAlone, kOverwritten };

  std::mutex mutex_;
  Originals originals_ = Originals::kNotSeenYet;
  // The calls from before that was known. All of a model's layers have a say.
  std::list<Watch*> first_calls_;
};

}  // namespace fastops::fused
