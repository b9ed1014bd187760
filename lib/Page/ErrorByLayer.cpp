// How far two runs are apart at each tensor, as a chart and a table a step.

#include "Sections.h"

#include <cmath>

using namespace sb;
namespace json = llvm::json;

namespace {
struct Entry {
  std::string name;
  StringRef outcome;
  /// Nothing where it is unknown or not finite.
  std::optional<double> error;

  bool differs() const { return outcome != "identical" && outcome != "close"; }
  std::string showError() const {
    return error ? formatv("{0:e1}", *error).str() : "-";
  }
};
} // namespace

static void printChart(ArrayRef<Entry> entries, llvm::raw_ostream &stream) {
  constexpr double left = 44, width = 900, floor = 170, decade = 16;
  constexpr int lowest = -9, highest = 1;
  stream << "<svg class=chart viewBox=\"0 0 950 190\">\n";
  for (int power = lowest; power <= highest; power += 3)
    stream << formatv("<line x1=\"{0}\" x2=\"{1}\" y1=\"{2}\" y2=\"{2}\"/>"
                      "<text y=\"{2}\" dy=\"4\">1e{3}</text>\n",
                      left, left + width, floor - (power - lowest) * decade,
                      power);
  double pitch = width / entries.size();
  for (auto [index, entry] : llvm::enumerate(entries)) {
    double power = entry.error       ? std::log10(*entry.error)
                   : entry.differs() ? highest
                                     : lowest;
    double height =
        2 + (std::clamp<double>(power, lowest, highest) - lowest) * decade;
    stream << formatv("<rect class=\"{0}\" x=\"{1}\" y=\"{2}\" width=\"{3}\" "
                      "height=\"{4}\"><title>{5}: {6}</title></rect>\n",
                      entry.differs() ? "none" : "all", left + index * pitch,
                      floor + 2 - height, std::max(pitch * 0.85, 0.5), height,
                      escapeHtml(entry.name), entry.showError());
  }
  stream << formatv("<text x=\"{0}\" y=\"186\">{1}</text><text x=\"{2}\" "
                    "y=\"186\" text-anchor=\"end\">{3}</text></svg>\n",
                    left, escapeHtml(entries.front().name), left + width,
                    escapeHtml(entries.back().name));
}

static void printTable(ArrayRef<Entry> entries, llvm::raw_ostream &stream) {
  constexpr size_t fewRows = 30;
  stream << (entries.size() <= fewRows ? "<details open>" : "<details>")
         << "<summary>" << countOf(entries.size(), "tensor")
         << "</summary><table>\n<tr><th>tensor</th><th>relative error</th>"
            "<th>outcome</th></tr>\n";
  for (const Entry &entry : entries)
    stream << formatv("<tr><td>{0}</td><td>{1}</td><td class={2}>{3}</td></tr>"
                      "\n",
                      escapeHtml(entry.name), entry.showError(),
                      entry.differs() ? "none" : "all",
                      entry.outcome == "values" ? "differs"
                                                : escapeHtml(entry.outcome));
  stream << "</table></details>\n";
}

void sb::printErrorByLayer(const Report &report, llvm::raw_ostream &stream) {
  const json::Object *tensors = report.details.getObject("tensors");
  if (!tensors || tensors->getArray("entries")->empty())
    return;
  std::map<int64_t, std::vector<Entry>> steps;
  for (const json::Value &value : *tensors->getArray("entries")) {
    const json::Object &entry = *value.getAsObject();
    std::string name = entry.getString("name")->str();
    if (int64_t rank = entry.getInteger("rank").value_or(0))
      name += formatv(" (rank {0})", rank);
    steps[entry.getInteger("step").value_or(0)].push_back(
        {name, *entry.getString("outcome"), entry.getNumber("relative_error")});
  }
  auto step = llvm::find_if(steps, [](const auto &candidate) {
    return llvm::any_of(candidate.second, std::mem_fn(&Entry::differs));
  });
  if (step == steps.end())
    step = steps.begin();

  constexpr unsigned mostSteps = 3;
  stream << "<h2 id=layers>Error by layer</h2>\n<p class=dim>The relative "
            "error of each tensor, in order, for up to "
         << mostSteps
         << " steps from the first that differs. Red is beyond the tolerance. "
            "Where only statistics were recorded, it is an estimate.</p>\n";
  for (unsigned i = 0; i < mostSteps && step != steps.end(); ++i, ++step) {
    if (step->first)
      stream << "<h3>Step " << step->first << "</h3>\n";
    printChart(step->second, stream);
    printTable(step->second, stream);
  }
}
