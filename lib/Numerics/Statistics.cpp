#include "sb/Numerics/Statistics.h"

#include "Lanes.h"

using namespace sb;

/// Two vectors at a time hide the latency of the sums.
constexpr size_t stride = 2 * lanes;

/// Adds a multiple of `stride` elements, or else nothing if one is not finite.
template <typename T>
LLVM_ATTRIBUTE_ALWAYS_INLINE static bool
addLanes(Statistics &into, const T *values, size_t count) {
  using Native [[gnu::vector_size(32)]] = T;
  constexpr size_t width = sizeof(Native) / sizeof(T);
  Native low = Native() + T(INFINITY), high = -low;
  Doubles sums[2] = {}, squares[2] = {};
  for (size_t i = 0; i < count; i += stride) {
    for (size_t at = i; at < i + stride; at += width) {
      Native x;
      std::memcpy(&x, values + at, sizeof x);
      low = low < x ? low : x;
      high = high > x ? high : x;
    }
    for (size_t half = 0; half < 2; ++half) {
      Doubles x;
      load(x, values + i + half * lanes);
      sums[half] += x;
      squares[half] += x * x;
    }
  }
  double allSquares = total(squares[0]) + total(squares[1]);
  if (!std::isfinite(allSquares))
    return false;
  into.sum += total(sums[0]) + total(sums[1]);
  into.squares += allSquares;
  for (size_t lane = 0; lane < width; ++lane) {
    into.min = std::min<double>(into.min, low[lane]);
    into.max = std::max<double>(into.max, high[lane]);
  }
  return true;
}

SB_VECTORIZED static bool addFinite(Statistics &into, TensorView block) {
  if (block.dtype == DType::F32)
    return addLanes(into, static_cast<const float *>(block.data), block.count);
  double values[blockSize];
  block.widen(values);
  return addLanes(into, values, block.count);
}

static void addEach(Statistics &into, TensorView block) {
  double values[blockSize];
  block.widen(values);
  long double sum = 0, squares = 0;
  for (size_t i = 0; i < block.count; ++i) {
    double value = values[i];
    if (std::isfinite(value)) {
      into.min = std::min(into.min, value);
      into.max = std::max(into.max, value);
      sum += value;
      squares += static_cast<long double>(value) * value;
    } else if (std::isnan(value)) {
      ++into.nans;
    } else {
      ++(value > 0 ? into.positiveInfs : into.negativeInfs);
    }
  }
  into.sum += sum;
  into.squares += squares;
}

void Statistics::add(TensorView view) {
  count += view.count;
  TensorView body = view.slice(0, view.count - view.count % stride);
  for (size_t begin = 0; begin < body.count; begin += blockSize) {
    TensorView block = body.slice(begin, blockSize);
    if (!addFinite(*this, block))
      addEach(*this, block);
  }
  addEach(*this, view.slice(body.count, stride));
}
