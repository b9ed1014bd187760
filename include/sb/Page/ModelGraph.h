// The model as a picture: modules are nodes, and dataflow joins them.

#ifndef SB_PAGE_MODELGRAPH_H
#define SB_PAGE_MODELGRAPH_H

#include "sb/Analysis/Facts.h"
#include "sb/Report/Finding.h"

namespace sb {

/// In Graphviz's language. It marks the parameters that get no gradient, the
/// cuts behind that, and the parameters that the findings name.
std::string drawModel(Facts &facts, ArrayRef<Finding> findings);

} // namespace sb

#endif
