// Python stacks, as call-site locations store them.

#ifndef SB_DIALECT_FRAMES_H
#define SB_DIALECT_FRAMES_H

#include "sb/LLVM.h"

namespace sb {

/// One frame: `"function"("file":line:column to line:column)`. Lines and
/// columns start at 1, columns count bytes, and 0 means unknown. The end is one
/// past the last byte.
struct Frame {
  StringRef function, file;
  unsigned line = 0, column = 0, endLine = 0, endColumn = 0;

  bool operator==(const Frame &) const = default;

  /// In an installed package, or in Python's own library.
  bool isLibrary() const;
  bool isInPackage() const;
  bool isPyTorch() const;
};

/// Innermost first.
SmallVector<Frame> getFrames(Location location);

/// The innermost frame outside PyTorch, or else the innermost, or an empty one.
Frame getCallerFrame(Location location);

} // namespace sb

#endif
