// fastops.enable(): PyTorch's own copy_, cat, clamp, mean and sum, sent through our kernels.
//
// A route is a kernel for an overload's CUDA key, below autograd; a torch function mode would slow
// every other op. It is boxed, since the dispatcher gives the previous kernel in no other form.
#pragma once

#include <ATen/core/ivalue.h>

#include "runtime/op.h"

namespace fastops {

// What enable() turns on and off as one.
enum class RouteKind { kCopy, kClamp, kReduce };

// An op's file defines these as constants, one for each of torch's overloads that it takes.
struct Route {
  // An overload's arguments, in the order of its schema. Every tensor that is not in a list has
  // passed check_tensor().
  using Values = c10::ArrayRef<c10::IValue>;
  using Handler = Outcome (*)(Values);

  // `overload` is a name such as "clamp.out".
  Route(RouteKind kind, const Op& op, std::string overload, Handler handler);
};

// Where an overload puts its result.
enum class Writes { kNew, kSelf, kOut };

// Turning a kind of op on registers its kernels with the dispatcher. They then stay, since removing
// one races with other threads' calls, and pass everything on while that kind is off.
// Calls to this must not overlap.
void set_routing(bool copy, bool clamp, bool reduce);

}  // namespace fastops
