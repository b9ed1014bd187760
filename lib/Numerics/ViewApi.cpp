#include "sb/CAPI/TensorView.h"
#include "sb/Numerics/TensorView.h"

int sbDTypeNamed(const char *name) {
  std::optional<sb::DType> dtype = sb::parseDType(name);
  return dtype ? static_cast<int>(*dtype) : -1;
}
