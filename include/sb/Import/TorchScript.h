// Imports a TorchScript archive as an `sb.program`. LibTorch is loaded on first
// use, so a tool that links this starts without it.

#ifndef SB_IMPORT_TORCHSCRIPT_H
#define SB_IMPORT_TORCHSCRIPT_H

#include "sb/Dialect/CaptureFile.h"

namespace sb {

struct TorchScriptOptions {
  std::string method = "forward";
  /// As in `coord=[1,natoms,3]:f64, box=None, training=True`.
  std::string inputShapes;
  /// Shared libraries that define custom operators.
  std::vector<std::string> libraries;
  /// The folder of the `torch` package. By default, `$SB_TORCH_DIR`, the one
  /// that is installed beside sbopt, or the one that sbopt was built with.
  std::string torchDirectory;
};

/// The buffer's name stands for the file in error messages.
llvm::Expected<Capture> importTorchScript(llvm::MemoryBufferRef archive,
                                          const TorchScriptOptions &options,
                                          mlir::MLIRContext &context);

} // namespace sb

#endif
