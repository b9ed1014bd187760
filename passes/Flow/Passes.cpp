// `--print-grad-flow` and `--compare-grad-flow`.

#include "sb/Passes/Passes.h"
#include "sb/Dialect/CaptureFile.h"
#include "sb/Passes/Flow.h"

namespace sb {
#define GEN_PASS_DEF_PRINTGRADFLOW
#define GEN_PASS_DEF_COMPAREGRADFLOW
#include "sb/Passes/Passes.h.inc"
} // namespace sb

using namespace sb;

/// Prints the table and emits the rest. Fails if the job was not done.
static LogicalResult emit(const Report &report, mlir::MLIRContext *context) {
  llvm::errs() << report.table;
  for (const Finding &finding : report.findings)
    emitFinding(context, finding);
  for (const std::string &error : report.errors)
    mlir::emitError(mlir::UnknownLoc::get(context), error);
  return mlir::success(report.errors.empty());
}

namespace {
struct PrintGradFlow : impl::PrintGradFlowBase<PrintGradFlow> {
  using PrintGradFlowBase::PrintGradFlowBase;

  void runOnOperation() override {
    markAllAnalysesPreserved();
    for (ProgramOp program : getOperation().getOps<ProgramOp>())
      if (failed(emit(reportFlow(getChildAnalysis<Facts>(program), why),
                      &getContext())))
        signalPassFailure();
  }
};

struct CompareGradFlow : impl::CompareGradFlowBase<CompareGradFlow> {
  using CompareGradFlowBase::CompareGradFlowBase;

  llvm::Expected<Capture> readBaseline(mlir::MLIRContext &context) {
    if (baseline.empty())
      return llvm::createStringError("give the eager capture, as in "
                                     "--compare-grad-flow=baseline=eager.mlir");
    llvm::Expected<Buffer> buffer = openCapture(baseline);
    if (!buffer)
      return buffer.takeError();
    return parseCapture(std::move(*buffer), context);
  }

  void runOnOperation() override {
    markAllAnalysesPreserved();
    mlir::MLIRContext own(mlir::MLIRContext::Threading::DISABLED);
    llvm::Expected<Capture> capture = readBaseline(own);
    if (!capture) {
      mlir::emitError(mlir::UnknownLoc::get(&getContext()),
                      toString(capture.takeError()));
      return signalPassFailure();
    }
    Facts eager(*(*capture)->getOps<ProgramOp>().begin());
    for (ProgramOp program : getOperation().getOps<ProgramOp>()) {
      Report report =
          compareFlow(eager, getChildAnalysis<Facts>(program)).toReport();
      if (failed(emit(report, &getContext())) ||
          (!report.findings.empty() && failsOn(failOn, Level::Bug)))
        signalPassFailure();
    }
  }
};
} // namespace
