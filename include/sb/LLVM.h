// Brings the LLVM and MLIR names that every file needs into namespace sb.

#ifndef SB_LLVM_H
#define SB_LLVM_H

#include "mlir/IR/Operation.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace sb {
using llvm::ArrayRef;
using llvm::cast;
using llvm::dyn_cast;
using llvm::dyn_cast_if_present;
using llvm::formatv;
using llvm::isa;
using llvm::isa_and_present;
using llvm::SmallVector;
using llvm::StringRef;
using mlir::DenseMap;
using mlir::DenseSet;
using mlir::function_ref;
using mlir::Location;
using mlir::LogicalResult;
using mlir::Operation;
using mlir::Value;
using mlir::ValueRange;
} // namespace sb

#endif
