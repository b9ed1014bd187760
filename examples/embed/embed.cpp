// Adds sbopt's checks to a PassManager of its own, and reads the findings.

#include "sb/Dialect/Ops.h"
#include "sb/Passes/Passes.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"

int main(int argc, char **argv) {
  if (argc != 2) {
    llvm::errs() << "usage: embed CAPTURE\n";
    return 2;
  }
  mlir::MLIRContext context;
  context.loadDialect<sb::SbDialect>();
  auto capture = mlir::parseSourceFile<mlir::ModuleOp>(argv[1], &context);
  if (!capture)
    return 2;

  // A finding is a diagnostic that carries its data.
  mlir::ScopedDiagnosticHandler print(&context, [](mlir::Diagnostic &raw) {
    std::optional<sb::Finding> finding = sb::getFinding(raw);
    if (finding)
      llvm::outs() << finding->kind << " at line " << finding->location.line
                   << ": " << finding->message << "\n";
    return mlir::success(finding.has_value());
  });

  // Passes can be added by name, once registered, or built directly.
  sb::registerPasses();
  mlir::PassManager manager(&context);
  if (failed(mlir::parsePassPipeline("infer-shapes", manager)))
    return 2;
  manager.addPass(sb::createSbCheck({.failOn = sb::FailOn::Bug}));
  return failed(manager.run(*capture));
}
