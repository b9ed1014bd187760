#include "sb/Analysis/Facts.h"

#include "sb/Dialect/ResolveMutation.h"

using namespace sb;

Facts::Facts(Operation *op) : program(cast<ProgramOp>(op->clone())) {
  resolveMutation(*program);
  program->getBody()->walk([&](Operation *nested) {
    if (isa<StepOp>(nested))
      stepPositions.push_back(ops.size());
    positions[nested] = ops.size();
    ops.push_back(nested);
  });
}

unsigned Facts::getStep(Operation *op) const {
  return llvm::lower_bound(stepPositions, getPosition(op)) -
         stepPositions.begin();
}
