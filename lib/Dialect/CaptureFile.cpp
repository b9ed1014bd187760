#include "sb/Dialect/CaptureFile.h"

#include "sb/Dialect/Ops.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace sb;

static llvm::Error problem(StringRef path, const Twine &what) {
  return llvm::createStringError(path + ": " + what);
}

llvm::Expected<Buffer> sb::openCapture(StringRef path) {
  llvm::ErrorOr<Buffer> buffer = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!buffer)
    return problem(path, buffer.getError().message());
  if (isBytecode((*buffer)->getMemBufferRef()))
    return std::move(*buffer);
  StringRef text = (*buffer)->getBuffer();
  if (text.trim().empty())
    return problem(path, "the file is empty");
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    return problem(path, "the file is UTF-16; save it as UTF-8");
  if (!text.contains("sb.program"))
    // A capture opens with its locations, so a cut may come before the program.
    return problem(path, text.starts_with("#loc")
                             ? "the capture is truncated"
                             : "not an sbopt capture (it holds no sb.program)");
  // Editors on Windows put a byte order mark first, which MLIR's lexer rejects.
  if (text.consume_front("\xEF\xBB\xBF"))
    return llvm::MemoryBuffer::getMemBufferCopy(text, path);
  return std::move(*buffer);
}

llvm::Expected<Capture> sb::parseCapture(Buffer buffer, MLIRContext &context) {
  std::string path = buffer->getBufferIdentifier().str();
  bool binary = isBytecode(buffer->getMemBufferRef());
  std::string place = path;
  std::string cause;
  ScopedDiagnosticHandler keepFirst(&context, [&](Diagnostic &diagnostic) {
    if (!cause.empty())
      return;
    cause = diagnostic.str();
    auto where = dyn_cast<FileLineColLoc>(diagnostic.getLocation());
    if (where && !binary && where.getFilename() == path)
      place = formatv("{0}:{1}:{2}", path, where.getLine(), where.getColumn());
  });
  context.loadDialect<SbDialect>();
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(buffer), SMLoc());
  Capture capture = parseSourceFile<ModuleOp>(sources, &context);
  if (capture && !capture->getOps<ProgramOp>().empty())
    return capture;
  if (capture)
    return problem(path, "not an sbopt capture (it holds no sb.program)");
  if (size_t at = cause.find("the capture has format"); at != std::string::npos)
    return problem(path, cause.substr(at));
  return problem(place,
                 cause + " (the capture is invalid, truncated or damaged)");
}

std::string sb::serializeCapture(ModuleOp capture, bool bytecode) {
  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  if (!bytecode)
    capture->print(stream,
                   OpPrintingFlags().enableDebugInfo().assumeVerified());
  else if (failed(writeBytecodeToFile(capture, stream)))
    llvm_unreachable("writing fails only for an older bytecode version");
  return bytes;
}
