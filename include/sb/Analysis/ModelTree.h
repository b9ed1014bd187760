// The program's modules, parameters and optimizers, and how they belong
// together.

#ifndef SB_ANALYSIS_MODELTREE_H
#define SB_ANALYSIS_MODELTREE_H

#include "sb/Analysis/Facts.h"

#include "llvm/ADT/StringMap.h"

namespace sb {

class ModelTree {
public:
  explicit ModelTree(Facts &facts);

  /// Null if the program does not declare it.
  NnModuleOp getModule(StringRef path) const { return modules.lookup(path); }

  /// The declared modules around a parameter or module, innermost first.
  SmallVector<NnModuleOp> getOwners(StringRef name) const;

  /// The parameters in and below a module.
  ArrayRef<ParameterOp> getParameters(NnModuleOp module) const;

  /// Where the user asked for the op: where its module was built if that is one
  /// of PyTorch's, such as `nn.Softmax`, and otherwise where it ran.
  Location getSite(AtenOp op) const;

  /// The first step that is meant to update the parameter, or null.
  StepOp getFirstStep(ParameterOp parameter) const {
    return firstSteps.lookup(parameter);
  }

  /// Whether the program shows the parameter in training: it is not frozen and
  /// its optimizer stepped, or the program is a whole graph with no optimizer.
  bool isTrained(ParameterOp parameter) const;

private:
  llvm::StringMap<NnModuleOp> modules;
  DenseMap<Operation *, SmallVector<ParameterOp>> members;
  DenseMap<Operation *, StepOp> firstSteps;
  bool bareGraph = false;
};

} // namespace sb

#endif
