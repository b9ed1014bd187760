// How a tensor crosses the C API. python/sbopt/tensor_views.py makes these.

#ifndef SB_CAPI_TENSORVIEW_H
#define SB_CAPI_TENSORVIEW_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Contiguous host memory in the machine's byte order. The caller owns it.
struct SbTensorView {
  const void *data;
  size_t count;
  /// A result of `sbDTypeNamed`.
  int dtype;
};

/// The code of a name such as "bfloat16", or -1.
int sbDTypeNamed(const char *name);

#ifdef __cplusplus
}
#endif

#endif
