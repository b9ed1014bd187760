// Keeps one core's FMA units as busy as they can be, for fitting.py to time.

#include <stdint.h>

#if defined(__AVX512F__)
enum { lanes = 16, chains = 24 };
#elif defined(__AVX__)
enum { lanes = 8, chains = 12 };
#else
enum { lanes = 4, chains = 24 };
#endif

typedef float Vector __attribute__((vector_size(4 * lanes)));

volatile Vector sink;

// Returns the floating-point operations that it did.
int64_t burn(int64_t turns) {
  Vector factor = sink + 0.5F, addend = sink + 1, sums[chains];
  for (int chain = 0; chain < chains; ++chain)
    sums[chain] = sink;
  for (int64_t turn = 0; turn < turns; ++turn) {
#pragma GCC unroll 24
    for (int chain = 0; chain < chains; ++chain)
      sums[chain] = sums[chain] * factor + addend;
  }
  for (int chain = 0; chain < chains; ++chain)
    sink = sums[chain] * 0;
  return 2 * turns * chains * lanes;
}
