// Which code is meant to behave differently later in training, so that the
// first few steps are no evidence against it.

#ifndef SB_ANALYSIS_SCHEDULES_H
#define SB_ANALYSIS_SCHEDULES_H

#include "sb/Analysis/Facts.h"
#include "sb/Dialect/Frames.h"

namespace sb {

class Schedules {
public:
  explicit Schedules(Facts &facts);

  /// Whether the code at this location runs only until, or from, some
  /// threshold.
  bool isScheduled(Location location) const;

  /// Whether a branch that has not run yet waits for what is computed here.
  bool isAwaited(Location location) const;

private:
  SmallVector<Frame> scheduled, awaited;
};

} // namespace sb

#endif
