// Sizes of tensors, whether fixed, symbolic or unknown.

#ifndef SB_DIALECT_SHAPE_H
#define SB_DIALECT_SHAPE_H

#include "sb/Dialect/Ops.h"

namespace sb {

/// The size of one axis.
struct Extent {
  int64_t size = mlir::ShapedType::kDynamic;
  StringRef symbol;

  bool isFixed() const { return size != mlir::ShapedType::kDynamic; }
  bool isOne() const { return size == 1; }
  /// Known to hold several elements. A symbol stands for any size, so it does.
  bool isMany() const { return size > 1 || !symbol.empty(); }
  /// Known to be equal. Two unknown sizes are not.
  bool matches(const Extent &other) const {
    return size == other.size && symbol == other.symbol &&
           (isFixed() || !symbol.empty());
  }
};

using Shape = SmallVector<Extent, 4>;

bool isRanked(Value value);

/// Empty for a scalar, a host value and a tensor of unknown rank alike.
Shape getShape(Value value);
int getRank(Value value);

bool shapesMatch(ArrayRef<Extent> left, ArrayRef<Extent> right);

/// The shape without its axes of size one.
Shape squeeze(ArrayRef<Extent> shape);

/// "[16, 1]" or "[atoms, ?]".
std::string toString(ArrayRef<Extent> shape);

/// Whether the value is a tensor of integers or booleans, for certain.
bool isIntegral(Value value);
bool isBoolean(Value value);

/// Runs of axes, [begin, end), that hold the same elements before and after a
/// reshape. Axes of size one at the edge of a run belong to none.
struct ReshapeGroup {
  unsigned fromBegin, fromEnd, toBegin, toEnd;

  bool isOneToOne() const {
    return fromEnd - fromBegin == 1 && toEnd - toBegin == 1;
  }
};

/// [4, 6, 8] to [24, 2, 4] gives {0..2 to 0..1} and {2..3 to 1..3}.
SmallVector<ReshapeGroup> groupReshape(ArrayRef<Extent> from,
                                       ArrayRef<Extent> to);

} // namespace sb

#endif
