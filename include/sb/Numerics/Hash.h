// Digests of a tensor's elements.

#ifndef SB_NUMERICS_HASH_H
#define SB_NUMERICS_HASH_H

#include "sb/Numerics/TensorView.h"

#include <string>

namespace sb {

/// The MD5 of the bytes. With a tolerance, floats are first rounded to a whole
/// number of tolerances, as doubles, with one zero and one NaN.
std::string hashMD5(TensorView view, double tolerance = 0);

/// The XXH3 of the bytes, which is cheap enough to take of every tensor.
std::string checksum(TensorView view);

} // namespace sb

#endif
