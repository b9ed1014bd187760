#include "sb/Probe/NonFinite.h"

#include "sb/Numerics/Statistics.h"

using namespace sb;
using namespace sb::probe;
namespace json = llvm::json;

bool probe::fromJSON(const json::Value &json, Origin &origin, json::Path path) {
  json::ObjectMapper object(json, path);
  return object && object.map("how", origin.how) &&
         object.map("stage", origin.stage) && object.map("op", origin.op) &&
         object.map("module", origin.module) &&
         object.map("subject", origin.subject) &&
         object.map("site", origin.site) && object.map("step", origin.step) &&
         object.map("micro_step", origin.microStep) &&
         object.map("kinds", origin.kinds) &&
         object.map("requires_grad", origin.requiresGrad) &&
         object.map("grad_enabled", origin.gradEnabled);
}

bool probe::fromJSON(const json::Value &json, Sighting &sighting,
                     json::Path path) {
  json::ObjectMapper object(json, path);
  return object && object.map("place", sighting.place) &&
         object.map("name", sighting.name) &&
         object.map("is_gradient", sighting.isGradient) &&
         object.map("kinds", sighting.kinds) &&
         object.map("loss_scale", sighting.lossScale) &&
         object.map("origin", sighting.origin) &&
         object.map("cause", sighting.cause);
}

/// Whether a -inf from here was meant. Masks are written down, or computed from
/// data alone. Where gradients are off everything looks like data, and only the
/// usual ways to compute a mask count: log 0, and -1e9 cast to float16.
static bool makesMask(const Origin &origin) {
  if (origin.how != "computed")
    return true;
  constexpr StringRef usual[] = {"log",  "log_", "log1p",  "to",
                                 "half", "type", "type_as"};
  return !origin.requiresGrad &&
         (origin.gradEnabled || llvm::is_contained(usual, origin.op));
}

static std::optional<Level> judge(const Sighting &sighting) {
  // GradScaler probes for the largest scale that does not overflow, and skips
  // the steps that do. Once it has sunk below 1, the scale is not the reason.
  if ((sighting.isGradient || sighting.place == "op") &&
      sighting.lossScale >= 1)
    return std::nullopt;
  if (sighting.place == "loss" || sighting.place == "parameter")
    return Level::Bug;
  if (sighting.kinds == HasNegativeInf && !sighting.isGradient &&
      (sighting.place == "op" || makesMask(sighting.origin)))
    return std::nullopt;
  if (sighting.place != "op")
    return sighting.place == "module" ? Level::Check : Level::Bug;
  // A search for a minimum masks with +inf.
  if (!(sighting.kinds & HasNaN) && sighting.origin.how != "computed")
    return std::nullopt;
  return Level::Note;
}

/// A computed -inf that turns into a NaN was the first thing to go wrong.
static const Origin &getCulprit(const Sighting &sighting) {
  bool isComputed = sighting.cause && sighting.cause->how == "computed";
  return isComputed ? *sighting.cause : sighting.origin;
}

void NonFiniteJudge::add(const Sighting &sighting) {
  if (std::optional<Level> level = judge(sighting))
    first.try_emplace(*level, sighting);
}

static bool isInBackward(const Origin &origin) {
  return origin.stage == "backward" || origin.stage == "hook";
}

std::vector<unsigned> NonFiniteJudge::getMoment() const {
  if (first.empty())
    return {};
  const Origin &culprit = getCulprit(first.begin()->second);
  return {culprit.step, culprit.microStep, isInBackward(culprit)};
}

static StringRef nameKinds(unsigned kinds) {
  if (kinds & HasNaN)
    return "NaN";
  return kinds & HasPositiveInf ? "Inf" : "-Inf";
}

static std::string describePlace(const Sighting &sighting) {
  if (sighting.place == "loss")
    return "the loss";
  if (sighting.place == "weight")
    return "the parameter " + sighting.name;
  if (sighting.place == "parameter")
    return "the gradient of " + sighting.name;
  return (sighting.isGradient ? "the gradient at " : "the output of ") +
         sighting.name;
}

static void explain(const Origin &culprit, Finding &finding) {
  StringRef kinds = nameKinds(culprit.kinds);
  if (culprit.how == "given" && culprit.stage == "optimizer") {
    finding.label =
        "a gradient was finite when it was computed, and is not now";
    finding.fix = "look at the other ranks' probes, and at whatever changes "
                  "`.grad` before the step";
  } else if (culprit.how == "given") {
    finding.label = formatv("`{0}` reads it from {1}", culprit.op,
                            culprit.subject.empty() ? "a tensor that no op made"
                                                    : culprit.subject);
    finding.fix = "look at the data, the checkpoint or the initial values";
  } else if (culprit.stage == "optimizer") {
    finding.label = formatv("this step writes {0} into a parameter", kinds);
    finding.fix = "lower the learning rate; for float16 parameters, raise "
                  "`eps` or keep them in float32";
  } else if (culprit.stage == "backward") {
    finding.label = formatv(
        "the backward pass of this makes {0} from a finite gradient", kinds);
    finding.fix = "keep the op's input away from where its derivative is "
                  "infinite, as in `sqrt(x + eps)`; with `torch.where`, mask "
                  "the input as well as the result";
  } else if (culprit.how == "written") {
    finding.label = formatv("{0} is written into a tensor here", kinds);
    finding.fix = "use a finite value";
  } else {
    finding.label = formatv("this makes {0} from finite inputs", kinds);
    finding.fix = "keep the inputs inside the op's domain and the dtype's "
                  "range, with a clamp, an epsilon or float32";
  }
}

static Finding word(Level level, const Sighting &sighting, const Sites &sites) {
  const Origin &culprit = getCulprit(sighting);
  Finding finding{.kind = "non-finite", .level = level};
  finding.message = formatv(
      "the first {0} {1} `{2}`{3}{4}, in step {5}{6}", nameKinds(culprit.kinds),
      culprit.how == "given" ? "is an input of" : "comes from", culprit.op,
      culprit.module.empty() ? "" : " in " + culprit.module,
      isInBackward(culprit) ? ", during backward" : "", culprit.step,
      culprit.microStep ? formatv(", micro-step {0}", culprit.microStep).str()
                        : "");
  explain(culprit, finding);
  if (&culprit != &sighting.origin) {
    finding.related.push_back(
        {sites.locate(sighting.origin.site),
         formatv("`{0}` turns it into {1}", sighting.origin.op,
                 nameKinds(sighting.origin.kinds))});
  } else if (sighting.cause) {
    finding.label =
        formatv("this makes {0} from a mask's -Inf", nameKinds(culprit.kinds));
    finding.fix = "leave each row one position unmasked, or mask with "
                  "`torch.finfo(dtype).min`";
    finding.related.push_back(
        {sites.locate(sighting.cause->site), "the -Inf enters here"});
  }
  sites.blame(culprit.site, finding);

  if (level == Level::Note)
    finding.why = "it is gone before any module returns it";
  else
    finding.why = "it reaches " + describePlace(sighting);
  if (level == Level::Check)
    finding.why += ", though not the loss or a parameter's gradient";
  if (sighting.isGradient && sighting.lossScale > 0)
    finding.why += ", although GradScaler has lowered its scale below 1";
  if (sighting.place == "parameter" || sighting.place == "weight")
    finding.parameters = {sighting.name};
  return finding;
}

std::vector<Finding> NonFiniteJudge::getFindings(const Sites &sites) const {
  std::vector<Finding> findings;
  llvm::SmallDenseSet<unsigned> blamed;
  for (const auto &[level, sighting] : first)
    if (blamed.insert(getCulprit(sighting).site).second)
      findings.push_back(word(level, sighting, sites));
  return findings;
}
