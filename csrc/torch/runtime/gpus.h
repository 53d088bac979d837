// What is known about each GPU. The driver is asked once.
#pragma once

#include <c10/core/Device.h>

namespace fastops {

// 0 if the build has no code for the device.
int sm_count(c10::Device where);

}  // namespace fastops
