#include "sb/Numerics/Hash.h"

#include "Lanes.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MD5.h"
#include "llvm/Support/xxhash.h"

#include <cmath>

using namespace sb;

static double roundTo(double value, double tolerance) {
  if (std::isnan(value))
    return NAN;
  // Adding zero turns -0 into 0.
  double multiple = std::nearbyint(value / tolerance) + 0.0;
  return std::isfinite(multiple) ? multiple : value;
}

std::string sb::hashMD5(TensorView view, double tolerance) {
  llvm::MD5 hash;
  for (size_t begin = 0; begin < view.count; begin += blockSize) {
    TensorView block = view.slice(begin, blockSize);
    double rounded[blockSize];
    if (tolerance > 0 && isFloat(view.dtype)) {
      block.widen(rounded);
      for (size_t i = 0; i < block.count; ++i)
        rounded[i] = roundTo(rounded[i], tolerance);
      block = {rounded, DType::F64, block.count};
    }
    hash.update(block.getBytes());
  }
  return hash.final().digest().str().str();
}

std::string sb::checksum(TensorView view) {
  return llvm::utohexstr(llvm::xxh3_64bits(view.getBytes()),
                         /*LowerCase=*/true, /*Width=*/16);
}
