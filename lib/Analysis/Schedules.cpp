#include "sb/Analysis/Schedules.h"

using namespace sb;

Schedules::Schedules(Facts &facts) {
  for (ScheduleOp op : facts.getOps<ScheduleOp>())
    (op.getAwaited() ? awaited : scheduled)
        .push_back(getCallerFrame(op.getLoc()));
}

static bool isWithin(const Frame &frame, ArrayRef<Frame> spans) {
  return llvm::any_of(spans, [&](const Frame &span) {
    return span.file == frame.file && span.line <= frame.line &&
           frame.line <= span.endLine;
  });
}

bool Schedules::isScheduled(Location location) const {
  return isWithin(getCallerFrame(location), scheduled);
}

bool Schedules::isAwaited(Location location) const {
  return llvm::any_of(getFrames(location), [&](const Frame &frame) {
    return isWithin(frame, awaited);
  });
}
