// The detaches that a tracer wrote, and the user did not.
//
// Autograd detaches a result when it saves it for backward, and again when it
// unpacks it, and then gives it back its history. A tracer records the two
// detaches but not that last step:
//
//   %y = tanh(%x)
//   %saved = detach(%y)
//   ...
//   %unpacked = detach(%saved)
//   %dx = tanh_backward(%dy, %unpacked)
//
// `%dx` has the right value, but its own gradient no longer reaches `%y`.

#ifndef SB_ANALYSIS_TRACERCUTS_H
#define SB_ANALYSIS_TRACERCUTS_H

#include "sb/Analysis/Facts.h"

namespace sb {

struct TracerCut {
  /// The forward op, and the result that it saved.
  AtenOp forward;
  Value saved;
  /// The first saves, and the others unpack.
  SmallVector<AtenOp> detaches;
};

class TracerCuts {
public:
  explicit TracerCuts(Facts &facts);

  ArrayRef<TracerCut> getAll() const { return cuts; }
  bool contains(Operation *detach) const { return detaches.contains(detach); }

private:
  std::vector<TracerCut> cuts;
  DenseSet<Operation *> detaches;
};

} // namespace sb

#endif
