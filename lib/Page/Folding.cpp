#include "Folding.h"

using namespace sb;

/// Nodes up to which sound modules are opened, and up to which faulty ones are.
constexpr size_t comfortable = 14, crowded = 48;
/// Numbered siblings from which they are a row, and siblings of any name.
constexpr size_t longRow = 7, longList = 24;
/// Layers of a row that may stand alone.
constexpr size_t mostExamples = 3;

Part &Folding::get(StringRef path) {
  if (path.empty())
    return getRoot();
  if (Part *known = paths.lookup(path))
    return *known;
  Part &parent = get(path.contains('.') ? path.rsplit('.').first : "");
  Part &part = parts.emplace_back();
  part.path = path.str();
  part.parent = &parent;
  parent.children.push_back(&part);
  return *(paths[path] = &part);
}

void Folding::addFault(Part &part, StringRef what) {
  for (Part *around = &part; around; around = around->parent)
    around->faults.insert(
        (what + StringRef(part.path).substr(around->path.size())).str());
}

/// Forms the runs among the children, and returns what is then to be drawn.
static std::vector<Part *> formRuns(Part &parent) {
  auto isNumbered = [](Part *part) {
    return !part->path.empty() && llvm::isDigit(part->path.back());
  };
  size_t numbered = llvm::count_if(parent.children, isNumbered);
  bool isList = parent.children.size() - numbered >= longList;
  std::set<std::set<std::string>> examples;
  std::vector<Part *> shown;
  Part *leader = nullptr;
  for (Part *child : parent.children) {
    child->run = {child};
    bool isInRow = isList || (numbered >= longRow && isNumbered(child));
    if (!isInRow || (!child->faults.empty() && examples.size() < mostExamples &&
                     examples.insert(child->faults).second)) {
      leader = nullptr;
      shown.push_back(child);
    } else if (leader) {
      child->leader = leader;
      leader->run.push_back(child);
    } else {
      shown.push_back(leader = child);
    }
  }
  return shown;
}

void Folding::fold() {
  getRoot().isOpen = true;
  std::vector<Part *> shown = formRuns(getRoot());
  size_t nodes = shown.size();
  for (bool faultsOnly : {true, false}) {
    for (size_t next = 0; next < shown.size(); ++next) {
      Part &part = *shown[next];
      if (part.isOpen || part.run.size() > 1 ||
          (faultsOnly && part.faults.empty()) ||
          llvm::all_of(part.children, std::mem_fn(&Part::isParameter)))
        continue;
      std::vector<Part *> inside = formRuns(part);
      if (nodes + inside.size() - 1 > (faultsOnly ? crowded : comfortable))
        continue;
      part.isOpen = true;
      nodes += inside.size() - 1;
      llvm::append_range(shown, inside);
    }
  }
}

Part *Folding::getShown(Part &part) {
  Part *outermost = nullptr;
  for (Part *around = &part; !around->isOpen; around = around->parent)
    outermost = around;
  return outermost ? outermost->leader : nullptr;
}
