#include "sb/Numerics/TensorView.h"

#include "Lanes.h"

#include "llvm/ADT/STLExtras.h"

#include <bit>

using namespace sb;

namespace {
struct Row {
  llvm::StringRef name;
  size_t size;
};
} // namespace

constexpr Row rows[] = {{"float64", 8},  {"float32", 4}, {"float16", 2},
                        {"bfloat16", 2}, {"int64", 8},   {"int32", 4},
                        {"int16", 2},    {"int8", 1},    {"uint64", 8},
                        {"uint32", 4},   {"uint16", 2},  {"uint8", 1},
                        {"bool", 1}};

llvm::StringRef sb::toString(DType dtype) {
  return rows[llvm::to_underlying(dtype)].name;
}

size_t sb::sizeOf(DType dtype) { return rows[llvm::to_underlying(dtype)].size; }

std::optional<DType> sb::parseDType(llvm::StringRef name) {
  for (auto [index, row] : llvm::enumerate(rows))
    if (row.name == name)
      return static_cast<DType>(index);
  return std::nullopt;
}

TensorView TensorView::slice(size_t begin, size_t length) const {
  begin = std::min(begin, count);
  return {static_cast<const char *>(data) + begin * sizeOf(dtype), dtype,
          std::min(length, count - begin)};
}

/// Has no branch, so that it vectorizes, and makes no subnormal float, which
/// `torch.set_flush_denormal` would turn into zero.
static float fromHalf(uint16_t bits) {
  int32_t magnitude = bits & 0x7FFF;
  int32_t rebias = magnitude >= 0x7C00 ? 0x70000000 : 0x38000000;
  uint32_t result = magnitude < 0x0400
                        ? std::bit_cast<uint32_t>(magnitude * 0x1p-24F)
                        : (magnitude << 13) + rebias;
  return std::bit_cast<float>(result | uint32_t(bits & 0x8000) << 16);
}

static float fromBFloat(uint16_t bits) {
  return std::bit_cast<float>(uint32_t(bits) << 16);
}

template <typename T, typename Convert = std::identity>
LLVM_ATTRIBUTE_ALWAYS_INLINE static void convert(TensorView view, double *out,
                                                 Convert toNumber = {}) {
  const T *in = static_cast<const T *>(view.data);
  for (size_t i = 0; i < view.count; ++i)
    out[i] = toNumber(in[i]);
}

SB_VECTORIZED static void widenAll(TensorView view, double *out) {
  switch (view.dtype) {
  case DType::F64:
    return convert<double>(view, out);
  case DType::F32:
    return convert<float>(view, out);
  case DType::F16:
    return convert<uint16_t>(view, out, fromHalf);
  case DType::BF16:
    return convert<uint16_t>(view, out, fromBFloat);
  case DType::I64:
    return convert<int64_t>(view, out);
  case DType::I32:
    return convert<int32_t>(view, out);
  case DType::I16:
    return convert<int16_t>(view, out);
  case DType::I8:
    return convert<int8_t>(view, out);
  case DType::U64:
    return convert<uint64_t>(view, out);
  case DType::U32:
    return convert<uint32_t>(view, out);
  case DType::U16:
    return convert<uint16_t>(view, out);
  case DType::U8:
    return convert<uint8_t>(view, out);
  case DType::Bool:
    return convert<uint8_t>(view, out, [](uint8_t byte) { return byte != 0; });
  }
}

void TensorView::widen(double *out) const { widenAll(*this, out); }

double TensorView::operator[](size_t index) const {
  double value = 0;
  slice(index, 1).widen(&value);
  return value;
}
