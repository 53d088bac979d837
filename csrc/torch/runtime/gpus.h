// What is known about each GPU. The driver is asked once.
#pragma once

#include <c10/core/Device.h>

#include "kernels/api.h"

namespace fastops {

// Whether our kernels can run on the device. If not, the first call warns.
Reason check_gpu(c10::Device where);

Gpu known_gpu(c10::Device where);

// As torch's own CUDA errors.
void throw_if_failed(Status status);

}  // namespace fastops
