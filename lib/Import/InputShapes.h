// Reads `--input-shapes`.

#ifndef SB_LIB_IMPORT_INPUTSHAPES_H
#define SB_LIB_IMPORT_INPUTSHAPES_H

#include "Archive.h"

#include "sb/LLVM.h"

#include "mlir/IR/BuiltinTypes.h"
#include "llvm/Support/Error.h"

namespace sb::script {

struct InputShape {
  /// Null if the argument is given a plain value.
  mlir::TensorType type;
  Datum value;
};

/// By argument name. `arguments` are the method's, without `self`; entries with
/// no name go to them in order.
llvm::Expected<std::map<std::string, InputShape>>
parseInputShapes(StringRef text, ArrayRef<Argument> arguments,
                 mlir::MLIRContext *context);

} // namespace sb::script

#endif
