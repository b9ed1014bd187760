#ifndef SB_LIB_DIALECT_SEMANTICSTABLE_H
#define SB_LIB_DIALECT_SEMANTICSTABLE_H

#include "sb/Dialect/Semantics.h"

#include "llvm/ADT/StringMap.h"

namespace sb {

/// Every rule, by op name with or without an overload.
const llvm::StringMap<OpRule> &getSemanticsTable();

} // namespace sb

#endif
