// Picks, from the stack behind an op, the line that the user should change.

#ifndef SB_REPORT_BLAME_H
#define SB_REPORT_BLAME_H

#include "sb/Dialect/Frames.h"
#include "sb/Dialect/Ops.h"
#include "sb/Report/Finding.h"

namespace sb {

/// That line is the innermost frame in the user's own code. If the only such
/// frames are those that started training, as with `trainer.train()`, it is the
/// innermost library frame outside PyTorch.
class Blame {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Blame)

  explicit Blame(Operation *program);
  /// Without a program: the frames around the calls of `backward` and `step`.
  explicit Blame(ArrayRef<Frame> trainingCalls)
      : trainingCalls(trainingCalls) {}

  Span locate(Location location) const { return locate(getFrames(location)); }
  Span locate(ArrayRef<Frame> frames) const;

  /// The frames outside PyTorch other than the blamed one, innermost first.
  std::vector<Related> getCallers(Location location) const {
    return getCallers(getFrames(location));
  }
  std::vector<Related> getCallers(ArrayRef<Frame> frames) const;

  bool isInUserCode(Location location) const;

private:
  const Frame *choose(ArrayRef<Frame> frames) const;

  SmallVector<Frame> trainingCalls;
};

} // namespace sb

#endif
