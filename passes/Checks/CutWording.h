// How findings speak of a cut in the gradient's path.

#ifndef SB_PASSES_CHECKS_CUTWORDING_H
#define SB_PASSES_CHECKS_CUTWORDING_H

#include "sb/Analysis/CutSearch.h"

namespace sb {

struct CutWording {
  /// What happens there, as a clause: "`.detach()` cuts the gradient".
  std::string cause;
  /// The repair, as an imperative.
  std::string fix;
};

CutWording describe(const CutPath &path);

} // namespace sb

#endif
