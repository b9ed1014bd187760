#include "sb/Dialect/Shape.h"

#include "sb/Dialect/Size.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace sb;

bool sb::isRanked(Value value) {
  return isa<RankedTensorType>(value.getType());
}

Shape sb::getShape(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type)
    return {};
  ArrayRef<StringAttr> names;
  if (auto symbols = dyn_cast_if_present<SymbolsAttr>(type.getEncoding()))
    names = symbols.getNames();
  Shape shape;
  for (int64_t size : type.getShape()) {
    Extent &extent = shape.emplace_back(Extent{size});
    if (!extent.isFixed() && !names.empty())
      extent.symbol = names.consume_front().getValue();
  }
  return shape;
}

int sb::getRank(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type ? static_cast<int>(type.getRank()) : 0;
}

bool sb::shapesMatch(ArrayRef<Extent> left, ArrayRef<Extent> right) {
  return llvm::equal(left, right, std::mem_fn(&Extent::matches));
}

Shape sb::squeeze(ArrayRef<Extent> shape) {
  return Shape(llvm::make_filter_range(
      shape, [](const Extent &extent) { return !extent.isOne(); }));
}

std::string sb::toString(ArrayRef<Extent> shape) {
  auto spell = [](const Extent &extent) -> std::string {
    if (extent.isFixed())
      return std::to_string(extent.size);
    return extent.symbol.empty() ? "?" : extent.symbol.str();
  };
  return "[" + llvm::join(llvm::map_range(shape, spell), ", ") + "]";
}

bool sb::isIntegral(Value value) {
  return isa<IntegerType>(getElementTypeOrSelf(value));
}

bool sb::isBoolean(Value value) {
  return getElementTypeOrSelf(value).isInteger(1);
}

/// Ends both runs at the first place where they hold as many elements.
static bool growUntilEqual(ArrayRef<Extent> from, ArrayRef<Extent> to,
                           ReshapeGroup &group) {
  Size left = 1;
  for (group.fromEnd = group.fromBegin; group.fromEnd < from.size();) {
    left = left * Size(from[group.fromEnd++]);
    Size right = 1;
    for (group.toEnd = group.toBegin; group.toEnd < to.size();) {
      right = right * Size(to[group.toEnd++]);
      if (left.matches(right))
        return true;
    }
  }
  return false;
}

SmallVector<ReshapeGroup> sb::groupReshape(ArrayRef<Extent> from,
                                           ArrayRef<Extent> to) {
  SmallVector<ReshapeGroup> groups;
  unsigned i = 0;
  unsigned j = 0;
  while (true) {
    while (i < from.size() && from[i].isOne())
      ++i;
    while (j < to.size() && to[j].isOne())
      ++j;
    if (i == from.size() || j == to.size())
      return groups;

    ReshapeGroup group{i, i + 1, j, j + 1};
    if (!from[i].matches(to[j]) && !growUntilEqual(from, to, group)) {
      // Unknown sizes cannot be counted: match what is left from the far end,
      // and lump the middle.
      group.fromEnd = from.size();
      group.toEnd = to.size();
      while (group.fromEnd > i + 1 && group.toEnd > j + 1 &&
             from[group.fromEnd - 1].matches(to[group.toEnd - 1])) {
        --group.fromEnd;
        --group.toEnd;
      }
    }
    groups.push_back(group);
    i = group.fromEnd;
    j = group.toEnd;
  }
}
