// Reads and writes captures, with errors that a user can act on.

#ifndef SB_DIALECT_CAPTUREFILE_H
#define SB_DIALECT_CAPTUREFILE_H

#include "sb/LLVM.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

namespace sb {

using Capture = mlir::OwningOpRef<mlir::ModuleOp>;

using Buffer = std::unique_ptr<llvm::MemoryBuffer>;

/// Reads a file ("-" is standard input), and refuses what is plainly no
/// capture.
llvm::Expected<Buffer> openCapture(StringRef path);

/// Parses and verifies text or bytecode that holds at least one `sb.program`.
llvm::Expected<Capture> parseCapture(Buffer buffer, mlir::MLIRContext &context);

/// The contents of a capture file, source locations included.
std::string serializeCapture(mlir::ModuleOp capture, bool bytecode);

} // namespace sb

#endif
