// Columns of text, lined up.

#ifndef SB_PASSES_FLOW_TABLE_H
#define SB_PASSES_FLOW_TABLE_H

#include "sb/Report/Report.h"

namespace sb {

using TableRow = SmallVector<std::string>;

/// The first column is aligned left, the others right.
inline std::string layOut(ArrayRef<TableRow> rows) {
  SmallVector<unsigned> widths;
  for (const TableRow &row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (auto [width, cell] : llvm::zip(widths, row))
      width = std::max(width, widthOf(cell));
  }
  std::string text;
  for (const TableRow &row : rows) {
    std::string line;
    for (auto [index, cell] : llvm::enumerate(row)) {
      std::string padding(widths[index] - widthOf(cell) + (index ? 2 : 0), ' ');
      line += index ? padding + printable(cell) : printable(cell) + padding;
    }
    text += StringRef(line).rtrim().str() + "\n";
  }
  return text;
}

template <typename RangeT>
llvm::json::Array toJsonNames(const RangeT &names) {
  return llvm::json::Array(llvm::map_range(names, toValidUtf8));
}

} // namespace sb

#endif
