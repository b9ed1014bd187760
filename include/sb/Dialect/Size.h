// Arithmetic on sizes that may be symbolic.

#ifndef SB_DIALECT_SIZE_H
#define SB_DIALECT_SIZE_H

#include "sb/Dialect/Shape.h"

namespace sb {

/// An integer times a product of symbols, such as `3*atoms`, which is what a
/// reshape needs. Arithmetic that leaves this form gives an unknown size.
class Size {
public:
  Size() = default;
  Size(int64_t value) : factor(value) {}
  explicit Size(const Extent &extent);

  /// Reads what `str` writes. The size refers to the text.
  static Size parse(StringRef text);

  bool isKnown() const { return factor.has_value(); }
  std::optional<int64_t> getFixed() const {
    return symbols.empty() ? factor : std::nullopt;
  }
  bool is(int64_t value) const { return getFixed() == value; }
  /// Known to be equal. Two unknown sizes are not.
  bool matches(const Size &other) const {
    return factor && factor == other.factor && symbols == other.symbols;
  }

  Size operator+(const Size &other) const;
  Size operator-(const Size &other) const { return *this + other * -1; }
  Size operator*(const Size &other) const;
  /// Rounds down. With symbols, the division must be exact.
  Size operator/(const Size &other) const;

  /// The size with `value` in place of each symbol.
  Size substitute(function_ref<Size(StringRef)> value) const;

  /// "8", "3*atoms", or `unknownArgument`.
  std::string str() const;

private:
  std::optional<int64_t> factor;
  /// Sorted.
  SmallVector<StringRef, 2> symbols;
};

using Sizes = SmallVector<Size, 4>;

/// The value of a keyword argument that only a run would tell.
constexpr llvm::StringLiteral unknownArgument = "?";

Size productOf(ArrayRef<Size> sizes);

/// Nothing unless the value is a tensor of known rank.
std::optional<Sizes> getSizes(Value value);

/// An argument such as `size = ["atoms", 3]`; one number counts as a list.
Sizes getSizes(AtenOp op, StringRef keyword);

mlir::TensorType getTensorType(const std::optional<Sizes> &sizes,
                               mlir::Type element);

/// The element type for PyTorch's name ("float32") or for ours ("f32"); or
/// `!sb.unknown`.
mlir::Type getElementType(mlir::MLIRContext *context, StringRef dtype);

/// PyTorch's name for an element type, or "".
StringRef getDtypeName(mlir::Type element);

/// What is true of both tensors.
mlir::TensorType joinTypes(Value left, Value right);

} // namespace sb

#endif
