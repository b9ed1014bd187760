// The one text about each kind of finding, which is its page in docs/kinds.

#ifndef SB_REPORT_KINDS_H
#define SB_REPORT_KINDS_H

#include "sb/LLVM.h"

namespace sb {

/// The page, or nothing for an unknown kind. For "", one line about each kind.
/// The text is followed by a null byte.
StringRef explain(StringRef kind);

} // namespace sb

#endif
