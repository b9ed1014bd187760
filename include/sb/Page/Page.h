// A report as HTML. It holds no script and refers to nothing outside itself.

#ifndef SB_PAGE_PAGE_H
#define SB_PAGE_PAGE_H

#include "sb/Report/Report.h"

namespace sb {

struct Page {
  /// As `parseReport` gives it.
  Report report;
  /// The command and its text report.
  std::string title, text;
  /// The SVG that Graphviz made of `drawModel`, or nothing.
  std::string picture;
  /// The parameters that the report's table of terms counts.
  std::vector<std::string> parameters;
};

void printPage(const Page &page, llvm::raw_ostream &stream);

/// The findings and the summary, to go inside another page such as a notebook.
void printFragment(const Page &page, llvm::raw_ostream &stream);

} // namespace sb

#endif
