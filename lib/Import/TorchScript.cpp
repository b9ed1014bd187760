#include "sb/Import/TorchScript.h"

#include "Interpreter.h"
#include "LoadArchive.h"

#include "mlir/IR/Iterators.h"
#include "mlir/IR/Verifier.h"

using namespace sb;
using namespace sb::script;

static llvm::Error reportMethods(const Archive &archive, StringRef wanted) {
  SmallVector<StringRef> methods;
  for (StringRef name : llvm::make_first_range(archive.functions))
    if (name.consume_front(archive.objects.front().className + ".") &&
        !name.starts_with("__"))
      methods.push_back(name);
  return llvm::createStringError(
      "the model has no method `" + wanted + "`; " +
      (methods.empty() ? "mark one with @torch.jit.export and script it again"
                       : "give --method one of: " + llvm::join(methods, ", ")));
}

/// Removes what the interpreter made in case it would be needed.
static void removeScaffolding(ProgramOp program) {
  program.walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>(
      [](Operation *op) {
        auto aten = dyn_cast<AtenOp>(op);
        bool isScaffolding =
            isa<InputOp>(op) || (aten && aten.getNumResults() &&
                                 aten.getCallee().starts_with("prim::"));
        if (isScaffolding && op->use_empty())
          op->erase();
      });
}

static llvm::Expected<Capture> importMethod(StringRef bytes,
                                            const TorchScriptOptions &options,
                                            mlir::MLIRContext &context) {
  llvm::Expected<Archive> archive = loadArchive(bytes, options);
  if (!archive)
    return archive.takeError();
  auto method = archive->functions.find(archive->objects.front().className +
                                        "." + options.method);
  if (method == archive->functions.end())
    return reportMethods(*archive, options.method);
  context.loadDialect<SbDialect>();
  auto shapes = parseInputShapes(
      options.inputShapes, ArrayRef(method->second.arguments).drop_front(),
      &context);
  if (!shapes)
    return shapes.takeError();

  Location nowhere = mlir::UnknownLoc::get(&context);
  Capture capture = mlir::ModuleOp::create(nowhere);
  mlir::OpBuilder builder = mlir::OpBuilder::atBlockEnd(capture->getBody());
  auto program = ProgramOp::create(builder, nowhere, formatVersion);
  program.getBodyRegion().emplaceBlock();
  if (llvm::Error error =
          Interpreter(*archive, program)
              .run(method->second, archive->examples[options.method], *shapes))
    return std::move(error);
  removeScaffolding(program);

  std::string cause;
  mlir::ScopedDiagnosticHandler keep(
      &context,
      [&](mlir::Diagnostic &diagnostic) { cause = diagnostic.str(); });
  if (failed(mlir::verify(*capture)))
    return llvm::createStringError(
        "the import failed, which is a bug in sbopt: " + cause);
  return capture;
}

llvm::Expected<Capture> sb::importTorchScript(llvm::MemoryBufferRef archive,
                                              const TorchScriptOptions &options,
                                              mlir::MLIRContext &context) {
  llvm::Expected<Capture> capture =
      importMethod(archive.getBuffer(), options, context);
  if (capture)
    return capture;
  return llvm::createStringError(archive.getBufferIdentifier() + ": " +
                                 toString(capture.takeError()));
}
