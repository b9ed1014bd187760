// sb-translate: turns a capture into another format.

#include "sb/Dialect/Ops.h"
#include "sb/Passes/Passes.h"

#include "mlir/Tools/mlir-translate/MlirTranslateMain.h"
#include "mlir/Tools/mlir-translate/Translation.h"

using namespace sb;

static void registerReport(StringRef name, StringRef description,
                           void (*print)(const Report &, llvm::raw_ostream &)) {
  mlir::TranslateFromMLIRRegistration registration(
      name, description,
      [print](mlir::ModuleOp capture,
              llvm::raw_ostream &stream) -> LogicalResult {
        if (capture.getOps<ProgramOp>().empty())
          return mlir::emitError(capture.getLoc(), "no sb.program to check");
        print(check(capture), stream);
        return mlir::success();
      },
      [](mlir::DialectRegistry &registry) { registry.insert<SbDialect>(); });
}

static void printText(const Report &report, llvm::raw_ostream &stream) {
  printFindings(report, stream);
  printErrors(report, stream);
}

int main(int argc, char **argv) {
  registerReport("emit-report", "The report of `sb check`, as text", printText);
  registerReport("emit-report-json", "The report of `sb check`, as JSON",
                 printJson);
  return failed(mlir::mlirTranslateMain(argc, argv, "Translates captures\n"));
}
