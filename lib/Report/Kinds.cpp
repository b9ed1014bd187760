#include "sb/Report/Kinds.h"

using namespace sb;

/// A page opens with "# kind", an empty line and a summary.
constexpr StringRef pages[] = {
#include "KindPages.inc"
};

static StringRef kindOf(StringRef page) {
  return page.split('\n').first.drop_front(2);
}

StringRef sb::explain(StringRef kind) {
  static const std::string list = [] {
    std::string text;
    for (StringRef page : pages)
      text += formatv("{0,-18} {1}\n", kindOf(page),
                      page.split("\n\n").second.split('\n').first);
    return text;
  }();
  if (kind.empty())
    return list;
  for (StringRef page : pages)
    if (kindOf(page) == kind)
      return page;
  return "";
}
