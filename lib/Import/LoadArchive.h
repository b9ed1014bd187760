#ifndef SB_LIB_IMPORT_LOADARCHIVE_H
#define SB_LIB_IMPORT_LOADARCHIVE_H

#include "Archive.h"

#include "sb/Import/TorchScript.h"

namespace sb::script {

/// Loads LibTorch and has it read the archive. An error says what to do.
llvm::Expected<Archive> loadArchive(StringRef bytes,
                                    const TorchScriptOptions &options);

} // namespace sb::script

#endif
