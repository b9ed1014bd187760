// Prints the symbolic sizes of a program, for tests and for the curious.

#include "sb/Dialect/Frames.h"
#include "sb/Dialect/Ops.h"
#include "sb/Passes/Passes.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

namespace sb {
#define GEN_PASS_DEF_PRINTSYMBOLS
#include "sb/Passes/Passes.h.inc"
} // namespace sb

using namespace mlir;
using namespace sb;

static void printSizesSeen(ProgramOp program) {
  llvm::MapVector<StringRef, llvm::SetVector<int64_t>> sizes;
  program.walk([&](Operation *op) {
    for (Type type : op->getResultTypes())
      type.walk([&](SymbolsAttr symbols) {
        for (auto [name, seen] :
             llvm::zip(symbols.getNames(), symbols.getSeen()))
          if (!name.empty())
            sizes[name.getValue()].insert(seen);
      });
  });
  for (const auto &[name, seen] : sizes) {
    llvm::errs() << name << ":";
    for (int64_t size : seen)
      llvm::errs() << " " << (size < 0 ? "any" : std::to_string(size));
    llvm::errs() << "\n";
  }
}

static void printConstants(ProgramOp program) {
  DenseSet<std::pair<Location, Attribute>> printed;
  program.walk([&](AtenOp op) {
    auto sizes = op->getAttrOfType<DictionaryAttr>(sizesAttrName);
    if (!sizes || op.getPart() || !printed.insert({op.getLoc(), sizes}).second)
      return;
    Frame frame = getCallerFrame(op.getLoc());
    for (NamedAttribute argument : sizes)
      llvm::errs() << frame.file << ":" << frame.line << ": "
                   << op.getSpelling() << " takes " << argument.getValue()
                   << " as the constant `" << argument.getName().getValue()
                   << "`\n";
  });
}

namespace {
struct PrintSymbols : sb::impl::PrintSymbolsBase<PrintSymbols> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    for (ProgramOp program : getOperation().getOps<ProgramOp>()) {
      printSizesSeen(program);
      printConstants(program);
    }
  }
};
} // namespace
