// What holds on one arm of a branch although it does not hold overall.

#ifndef SB_ANALYSIS_BRANCHES_H
#define SB_ANALYSIS_BRANCHES_H

#include "sb/Analysis/GradientFlow.h"

namespace sb {

/// The innermost arm, of `region` and those around it, that may not run; or
/// null. An arm that the model's settings select does run.
mlir::Region *findUncertainArm(mlir::Region *region);

/// Whether the model's settings keep the arm, or one around it, from running.
bool isSwitchedOff(mlir::Region *arm);

/// Parameters that get a gradient through the other arm, and whose value still
/// reaches the loss through this one, but only across a cut.
struct BranchCut {
  mlir::Region *arm;
  const Edge *cut;
  SmallVector<ParameterOp> parameters;
};

class BranchCuts {
public:
  explicit BranchCuts(Facts &facts);

  /// Outer branches come first, and each cut appears once.
  ArrayRef<BranchCut> getAll() const { return cuts; }

private:
  void visitArm(Facts &facts, mlir::Region &arm);

  std::vector<BranchCut> cuts;
};

} // namespace sb

#endif
