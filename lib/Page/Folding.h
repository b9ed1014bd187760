// Folds the tree of modules until it fits a screen. A module is opened if a
// fault lies in part of it, or if there is room. Of a long row of layers, only
// the first with each fault stands alone, and the rest are folded into runs.

#ifndef SB_LIB_PAGE_FOLDING_H
#define SB_LIB_PAGE_FOLDING_H

#include "sb/LLVM.h"

#include <deque>
#include <set>

namespace sb {

/// A module or a parameter.
struct Part {
  std::string path, className;
  Part *parent = nullptr;
  std::vector<Part *> children;
  bool isParameter = false;

  /// Counts of the parameters in and below it.
  unsigned parameters = 0, dead = 0, blamed = 0, frozen = 0;
  /// The faults below it, by names that repeated layers have in common.
  std::set<std::string> faults;

  bool isOpen = false;
  /// The first of the run of siblings that it is drawn with, and on that first
  /// one, the whole run.
  Part *leader = this;
  std::vector<Part *> run = {this};

  StringRef getName() const {
    return StringRef(path).substr(path.rfind('.') + 1);
  }
};

class Folding {
public:
  Folding() { parts.emplace_back(); }

  Part &getRoot() { return parts.front(); }
  /// Adds the part, and the modules around it, if they are new.
  Part &get(StringRef path);
  /// Notes a fault on the part and all around it.
  void addFault(Part &part, StringRef what);

  void fold();
  /// What the part is drawn as, or null if it is open.
  Part *getShown(Part &part);

private:
  std::deque<Part> parts;
  llvm::StringMap<Part *> paths;
};

} // namespace sb

#endif
