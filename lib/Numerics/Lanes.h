// What the loops over elements share. Their sums run in a fixed number of
// lanes, so a wider processor is faster and gives the same bits.

#ifndef SB_LIB_NUMERICS_LANES_H
#define SB_LIB_NUMERICS_LANES_H

#include "sb/Numerics/TensorView.h"

#include <cstring>

// Also compiles a function for AVX2, to be picked when the library loads.
#if defined(__x86_64__) && defined(__GLIBC__)
#define SB_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define SB_VECTORIZED
#endif

namespace sb {

constexpr size_t lanes = 4;
/// Elements handled at a time: two blocks of doubles fit the first cache.
constexpr size_t blockSize = 1024;

using Doubles = double __attribute__((vector_size(lanes * sizeof(double))));
using Floats = float __attribute__((vector_size(lanes * sizeof(float))));
using Mask = decltype(Doubles() < Doubles());

LLVM_ATTRIBUTE_ALWAYS_INLINE void load(Doubles &to, const double *from) {
  std::memcpy(&to, from, sizeof to);
}

LLVM_ATTRIBUTE_ALWAYS_INLINE void load(Doubles &to, const float *from) {
  Floats narrow;
  std::memcpy(&narrow, from, sizeof narrow);
  to = __builtin_convertvector(narrow, Doubles);
}

LLVM_ATTRIBUTE_ALWAYS_INLINE double total(const Doubles &values) {
  return (values[0] + values[1]) + (values[2] + values[3]);
}

} // namespace sb

#endif
