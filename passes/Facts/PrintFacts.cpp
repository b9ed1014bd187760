// Passes that print what the analyses know, one line for each value, on stderr.

#include "sb/Analysis/AxisLabels.h"
#include "sb/Analysis/CutSearch.h"
#include "sb/Analysis/GradientState.h"
#include "sb/Analysis/Lookahead.h"
#include "sb/Analysis/ValueRange.h"
#include "sb/Dialect/Frames.h"
#include "sb/Passes/Passes.h"

namespace sb {
#define GEN_PASS_DEF_PRINTPARAMFLOW
#define GEN_PASS_DEF_PRINTGRADIENTSTATE
#define GEN_PASS_DEF_PRINTLOOKAHEAD
#define GEN_PASS_DEF_PRINTAXES
#define GEN_PASS_DEF_PRINTVALUERANGES
#include "sb/Passes/Passes.h.inc"
} // namespace sb

using namespace sb;

static unsigned lineOf(Location location) {
  return getCallerFrame(location).line;
}

/// Starts a line about one result, such as "12 max#1: ".
static llvm::raw_ostream &introduce(mlir::OpResult result) {
  Operation *op = result.getOwner();
  llvm::errs() << lineOf(op->getLoc()) << " ";
  if (auto aten = dyn_cast<AtenOp>(op))
    llvm::errs() << aten.getCallee();
  else
    llvm::errs() << op->getName().stripDialect();
  if (op->getNumResults() > 1)
    llvm::errs() << "#" << result.getResultNumber();
  return llvm::errs() << ": ";
}

namespace {
template <typename PrinterT, template <typename> class BaseT>
struct PrintPass : BaseT<PrinterT> {
  void runOnOperation() final {
    this->markAllAnalysesPreserved();
    for (ProgramOp program : this->getOperation().template getOps<ProgramOp>())
      PrinterT::print(this->template getChildAnalysis<Facts>(program));
  }
};

struct PrintParamFlow : PrintPass<PrintParamFlow, impl::PrintParamFlowBase> {
  static void print(Facts &facts) {
    for (ParameterOp parameter : facts.getOps<ParameterOp>()) {
      Flow flow = facts.get<GradientFlow>().getFlow(parameter);
      llvm::errs() << parameter.getName() << ": "
                   << (parameter.getFrozen() ? "frozen" : toString(flow));
      const CutSearch &search = facts.get<CutSearch>();
      if (std::optional<CutPath> path = search.getPath(parameter))
        llvm::errs() << (path->probable ? ", probably " : ", ")
                     << toString(path->cut->cut) << " at line "
                     << lineOf(getCutLocation(*path->cut));
      else if (Operation *end = search.getDeadEnd(parameter))
        llvm::errs() << ", dead end at line " << lineOf(end->getLoc());
      llvm::errs() << "\n";
    }
  }
};

struct PrintGradientState
    : PrintPass<PrintGradientState, impl::PrintGradientStateBase> {
  static void print(Facts &facts) {
    for (Contribution contribution :
         facts.get<GradientState>().getContributions()) {
      llvm::errs() << (contribution.parameter ? contribution.parameter.getName()
                                              : "input")
                   << " from line " << lineOf(contribution.backward.getLoc())
                   << ":";
      if (contribution.read)
        llvm::errs() << " read;";
      for (StepOp step : contribution.steps)
        llvm::errs() << " applied at line " << lineOf(step.getLoc()) << ";";
      if (contribution.clear)
        llvm::errs() << " cleared at line "
                     << lineOf(contribution.clear->getLoc()) << "\n";
      else
        llvm::errs() << " kept\n";
    }
  }
};

struct PrintLookahead : PrintPass<PrintLookahead, impl::PrintLookaheadBase> {
  static void print(Facts &facts) {
    for (NextTokenOp task : facts.getOps<NextTokenOp>()) {
      llvm::errs() << lineOf(task.getLoc()) << " sees [";
      llvm::interleaveComma(Lookahead(facts, task).getPredictionSight(),
                            llvm::errs());
      llvm::errs() << "]\n";
    }
  }
};

struct PrintAxes : PrintPass<PrintAxes, impl::PrintAxesBase> {
  static void print(Facts &facts) {
    DenseMap<unsigned, unsigned> numbers;
    for (Operation *op : facts.getOps()) {
      for (mlir::OpResult result : op->getResults()) {
        if (!getRank(result) || isa<ReadGradOp, BackwardOp, ClearGradOp>(op))
          continue;
        llvm::ListSeparator comma;
        llvm::raw_ostream &stream = introduce(result) << "[";
        for (auto [label, extent] : llvm::zip(
                 facts.get<AxisLabels>().getLabels(result), getShape(result))) {
          stream << comma;
          if (extent.isOne())
            stream << "1";
          else
            stream << "a"
                   << numbers.try_emplace(label, numbers.size()).first->second;
        }
        stream << "]\n";
      }
    }
  }
};

struct PrintValueRanges
    : PrintPass<PrintValueRanges, impl::PrintValueRangesBase> {
  static void print(Facts &facts) {
    for (Operation *op : facts.getOps()) {
      if (!isa<AtenOp, UpdateOp, FunctionOp, IfOp, LoopOp>(op))
        continue;
      for (mlir::OpResult result : op->getResults()) {
        Range range = facts.get<ValueRanges>().getRange(result);
        llvm::raw_ostream &stream = introduce(result) << toString(range.kind);
        if (range.kind == Range::Probabilities)
          stream << llvm::format(" in [%g, %g]", range.low, range.high);
        if (range.origin)
          stream << " from line " << lineOf(range.origin.getLoc());
        stream << "\n";
      }
    }
  }
};
} // namespace
