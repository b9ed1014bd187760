// The JSON report. Programs read it, so fields are only ever added.

#include "sb/Report/Formats.h"

using namespace sb;
namespace json = llvm::json;

void sb::printJsonWith(const Report &report, llvm::raw_ostream &stream,
                       function_ref<void(json::OStream &)> addFields) {
  json::OStream out(stream, /*IndentSize=*/2);
  out.object([&] {
    out.attribute("schema", 1);
    out.attribute("steps", report.steps);
    out.attribute("findings", report.findings);
    addFields(out);
    out.attribute("errors",
                  json::Array(llvm::map_range(report.errors, toValidUtf8)));
    for (const auto *field : json::sortedElements(report.details))
      out.attribute(field->first, field->second);
  });
  stream << "\n";
}

void sb::printJson(const Report &report, llvm::raw_ostream &stream) {
  printJsonWith(report, stream, [&](json::OStream &out) {
    out.attribute("checked_parameters", report.checkedParameters);
    out.attribute("unchecked_parameters", report.uncheckedParameters);
    out.attributeObject("unknown_ops", [&] {
      for (const auto &[name, count] : report.unknownOps)
        out.attribute(toValidUtf8(name), count);
    });
  });
}

llvm::Expected<Report> sb::parseReport(StringRef text) {
  llvm::Expected<json::Value> value = json::parse(text);
  if (!value)
    return value.takeError();
  Report report;
  json::Path::Root path("report");
  json::ObjectMapper object(*value, path);
  if (!object || !object.map("findings", report.findings) ||
      !object.map("errors", report.errors))
    return path.getError();
  report.details = std::move(*value->getAsObject());
  return report;
}
