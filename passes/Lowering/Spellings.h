// The many ways in which a graph spells the few operations of a fitting
// network. Unlike an analysis, this must know exactly what an op computes, so
// it goes by name.

#ifndef SB_PASSES_LOWERING_SPELLINGS_H
#define SB_PASSES_LOWERING_SPELLINGS_H

#include "sb/Dialect/Shape.h"

namespace sb::fitting {

/// Whether this is an op with one of these names, in any overload.
bool isNamed(AtenOp op, std::initializer_list<StringRef> names);

/// Whether the op only says something about a value, and goes when that does.
inline bool isAnnotation(Operation *op) { return isa<NameOp, PatternOp>(op); }

/// The input of which the op's result is a copy, element by element, in any
/// shape; or null. With `casts`, also in another type that holds it as well.
Value getCopied(AtenOp op, bool casts);

/// Steps back over all such copies.
Value skipCopies(Value value, bool casts);

/// Null unless that is float32 or float64.
mlir::Type getPrecision(Value value);

/// input W + bias, where the weight is seen through its views.
struct Affine {
  Value input, weight, bias;
  int64_t inputs = 0, outputs = 0;
  bool transposed = false;
};

/// For an op that multiplies the rows of one input by a matrix or a vector.
std::optional<Affine> readAffine(AtenOp op);

/// The tensor behind transposes and copies of a weight.
Value skipWeightViews(Value weight);

/// The tensor behind a value that gives every row the same `width` numbers, or
/// the same single one; or null.
Value readVector(Value value, int64_t width);

/// table[types], where the table has one number for each type.
struct Lookup {
  Value table, types;
};

std::optional<Lookup> readLookup(AtenOp op);

} // namespace sb::fitting

#endif
