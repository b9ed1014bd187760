// The text report: a headline, the source with carets, then facts and advice.

#include "sb/Report/Report.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/Unicode.h"

using namespace sb;

namespace {
class Printer {
public:
  explicit Printer(llvm::raw_ostream &stream) : stream(stream) {}
  void print(const Finding &finding);

private:
  std::optional<StringRef> getLine(const Span &span);
  void printSource(const Span &span, char mark, StringRef label);
  void printFact(StringRef name, StringRef text);

  llvm::raw_ostream &stream;
  llvm::SourceMgr sources;
  llvm::StringMap<unsigned> buffers;
  unsigned gutter = 0;
};
} // namespace

std::string sb::printable(StringRef text) {
  std::string result;
  for (char byte : toValidUtf8(text)) {
    if (byte == '\t')
      result += "    ";
    else
      result += llvm::isASCII(byte) && !llvm::isPrint(byte) ? '?' : byte;
  }
  return result;
}

unsigned sb::widthOf(StringRef text) {
  std::string shown = printable(text);
  int width = llvm::sys::unicode::columnWidthUTF8(shown);
  return width < 0 ? shown.size() : width;
}

static std::string placeOf(const Span &span) {
  std::string place = formatv("{0}:{1}", printable(span.file), span.line);
  return span.column ? place + ":" + std::to_string(span.column) : place;
}

std::optional<StringRef> Printer::getLine(const Span &span) {
  auto [entry, isNew] = buffers.try_emplace(span.file, 0);
  std::string found;
  if (isNew && llvm::sys::fs::is_regular_file(span.file))
    entry->second = sources.AddIncludeFile(span.file, llvm::SMLoc(), found);
  if (!entry->second || !span.line)
    return std::nullopt;
  llvm::SMLoc start =
      sources.FindLocForLineAndColumn(entry->second, span.line, 0);
  if (!start.isValid())
    return std::nullopt;
  const char *end = sources.getMemoryBuffer(entry->second)->getBufferEnd();
  StringRef line(start.getPointer(), end - start.getPointer());
  line.consume_front("\xEF\xBB\xBF");
  return line.split('\n').first.rtrim();
}

void Printer::printSource(const Span &span, char mark, StringRef label) {
  if (!span.file.empty())
    stream.indent(gutter) << "--> " << placeOf(span) << "\n";
  std::optional<StringRef> line = getLine(span);
  if (!line || line->empty()) {
    stream.indent(gutter) << " = " << printable(label) << "\n";
    return;
  }
  size_t begin = span.column ? span.column - 1 : line->find_first_not_of(" \t");
  bool endsHere = span.endLine == span.line && span.endColumn > span.column;
  StringRef marked = line->slice(begin, endsHere ? span.endColumn - 1 : -1UL);
  stream.indent(gutter) << " |\n";
  stream << llvm::format_decimal(span.line, gutter) << " | " << printable(*line)
         << "\n";
  stream.indent(gutter) << " | ";
  stream.indent(widthOf(line->take_front(begin)))
      << std::string(std::max(widthOf(marked), 1U), mark) << " "
      << printable(label) << "\n";
  stream.indent(gutter) << " |\n";
}

void Printer::printFact(StringRef name, StringRef text) {
  if (!text.empty())
    stream.indent(gutter) << " = " << name << ": " << printable(text) << "\n";
}

void Printer::print(const Finding &finding) {
  unsigned lastLine = finding.location.line;
  std::vector<std::string> callers;
  for (const Related &place : finding.related) {
    if (place.caller)
      callers.push_back(placeOf(place.span));
    else
      lastLine = std::max(lastLine, place.span.line);
  }
  gutter = std::to_string(lastLine).size();

  stream << toString(finding.level) << "[" << finding.kind
         << "]: " << printable(finding.message) << "\n";
  printSource(finding.location, '^', finding.label);
  for (const Related &place : finding.related)
    if (!place.caller)
      printSource(place.span, '-', place.note);
  printFact("parameters", abbreviate(finding.parameters));
  printFact("stack", abbreviate(callers));
  printFact("why", finding.why);
  printFact("fix", finding.fix);
  stream << "\n";
}

static void printSummary(const Report &report, llvm::raw_ostream &stream) {
  std::vector<std::string> counts;
  if (unsigned bugs = report.count(Level::Bug))
    counts.push_back(countOf(bugs, "bug"));
  if (unsigned checks = report.count(Level::Check))
    counts.push_back(countOf(checks, "thing") + " to check");
  if (unsigned notes = report.count(Level::Note))
    counts.push_back(countOf(notes, "note"));
  stream << "sb: "
         << (counts.empty() ? "nothing found" : llvm::join(counts, ", "))
         << " in " << (report.steps ? countOf(report.steps, "step") : "a graph")
         << " of " << countOf(report.checkedParameters, "parameter") << "\n";
  if (report.uncheckedParameters)
    stream << "sb: not checked, because no optimizer stepped them: "
           << countOf(report.uncheckedParameters, "parameter") << "\n";
  SmallVector<std::string> unknown;
  unknown.reserve(report.unknownOps.size());
  for (const auto &[name, count] : report.unknownOps)
    unknown.push_back(formatv("{0} ({1}x)", printable(name), count));
  if (!unknown.empty())
    stream << "sb: ops without a rule, assumed to pass gradients on: "
           << abbreviate(unknown) << "\n";
}

void sb::printWithoutSummary(ArrayRef<Finding> findings,
                             llvm::raw_ostream &stream) {
  Printer printer(stream);
  for (const Finding &finding : findings)
    printer.print(finding);
}

void sb::printFindings(const Report &report, llvm::raw_ostream &stream) {
  stream << report.table;
  printWithoutSummary(report.findings, stream);
  // "Nothing found" would mislead where nothing was looked at.
  if (report.hasSummary &&
      (report.errors.empty() || report.steps || !report.findings.empty()))
    printSummary(report, stream);
}

void sb::printErrors(const Report &report, llvm::raw_ostream &stream) {
  for (const std::string &error : report.errors)
    stream << "sb: error: " << printable(error) << "\n";
}
