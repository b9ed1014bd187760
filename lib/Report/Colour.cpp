// Colours a finished text report by the shape of its lines, so that the report
// reads the same with colour and without.

#include "sb/Report/Formats.h"

#include "llvm/Support/Regex.h"

using namespace sb;
using Colour = llvm::raw_ostream::Colors;

void sb::printInColour(StringRef text, llvm::raw_ostream &stream) {
  static const llvm::Regex headline("^((bug|check|note)\\[[a-z0-9-]+\\])(:.*)");
  static const llvm::Regex marks("^( +\\| )( *(\\^+|-+) .*)");
  static const llvm::Regex gutter("^( *[0-9]+ \\|| +\\|| +-->| += )(.*)");
  stream.enable_colors(true);
  auto paint = [&](StringRef part, Colour colour) {
    stream.changeColor(colour, /*Bold=*/true) << part;
    stream.resetColor();
  };
  Colour level = Colour::RED;
  llvm::ListSeparator newline("\n");
  for (StringRef line : llvm::split(text, '\n')) {
    stream << StringRef(newline);
    SmallVector<StringRef> groups;
    if (headline.match(line, &groups)) {
      level = groups[2] == "bug"     ? Colour::RED
              : groups[2] == "check" ? Colour::YELLOW
                                     : Colour::CYAN;
      paint(groups[1], level);
      paint(groups[3], Colour::SAVEDCOLOR);
    } else if (marks.match(line, &groups)) {
      paint(groups[1], Colour::BLUE);
      paint(groups[2], groups[3].front() == '^' ? level : Colour::BLUE);
    } else if (gutter.match(line, &groups)) {
      paint(groups[1], Colour::BLUE);
      stream << groups[2];
    } else if (line.consume_front("sb: error:")) {
      paint("sb: error:", Colour::RED);
      stream << line;
    } else {
      stream << line;
    }
  }
}
