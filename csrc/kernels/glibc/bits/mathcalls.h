// nvcc finds this in place of glibc's header. From 2.42 glibc declares C23's rsqrt as noexcept, and
// CUDA before 13.2 declares it without, so no file would compile. The kernels use none of C23's.
#undef __GLIBC_USE_IEC_60559_FUNCS_EXT_C23
#define __GLIBC_USE_IEC_60559_FUNCS_EXT_C23 0
#include_next <bits/mathcalls.h>
