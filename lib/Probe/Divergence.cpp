// Picks the first difference between two runs, and words it as a finding.

#include "sb/Probe/Compare.h"

using namespace sb;
using namespace sb::probe;

static std::string describeTolerance(Tolerance tolerance) {
  return formatv("atol {0}, rtol {1}", showNumber(tolerance.atol, 3),
                 showNumber(tolerance.rtol, 3));
}

static std::string describeStep(const Record &record) {
  if (!record.step)
    return "";
  std::string step = formatv(", in step {0}", record.step);
  return record.microStep
             ? formatv("{0}, micro-step {1}", step, record.microStep)
             : step;
}

static void addPlace(Finding &finding, const Span &span, std::string note) {
  if (!span.file.empty() && span != finding.location)
    finding.related.push_back({span, std::move(note)});
}

/// A gradient is wrong because of the op that sent it back.
static unsigned getBlamedSite(const Record &record) {
  return record.senderSite ? record.senderSite : record.site;
}

static void locate(const Comparison &comparison, const Verdict &verdict,
                   Finding &finding) {
  const Tensor &tensor = verdict.getTensor();
  const Record &record = tensor.record;
  const Sites &sites = comparison.getRun(verdict).getSites(tensor.rank);
  sites.blame(getBlamedSite(record), finding);
  addPlace(finding, sites.locate(record.site),
           "it is the gradient of this output");
  if (verdict.left && verdict.left != &tensor)
    addPlace(finding,
             comparison.left.getSites(verdict.left->rank)
                 .locate(getBlamedSite(verdict.left->record)),
             "the same tensor in " + comparison.left.path);
}

static Finding wordTensor(const Comparison &comparison,
                          const Verdict &verdict) {
  const Record &record = verdict.getTensor().record;
  Finding finding{.kind = "divergence", .label = verdict.detail};
  finding.message =
      formatv("the runs first differ at {0}{1}{2}", comparison.getName(verdict),
              record.sender.empty() ? "" : ", sent back by " + record.sender,
              describeStep(record));
  locate(comparison, verdict, finding);

  auto before = ArrayRef(comparison.tensors.data(), &verdict);
  size_t agreeing = llvm::count_if(before, [](const Verdict &earlier) {
    return isMatch(earlier.outcome) || earlier.outcome == Outcome::DType;
  });
  finding.why =
      agreeing ? formatv("{0} before it agree{1}", countOf(agreeing, "tensor"),
                         agreeing == 1 ? "s" : "")
                     .str()
               : "nothing was compared before it";
  if (verdict.outcome == Outcome::Values)
    finding.why += formatv(", and it is beyond {0}, judged by its {1}",
                           describeTolerance(verdict.tolerance), verdict.basis);
  // A small fault can stay within the tolerance until later layers amplify it.
  const Verdict *drift = llvm::find_if(before, [](const Verdict &earlier) {
    return earlier.outcome == Outcome::Close && earlier.basis != "hash";
  });
  if (drift != before.end())
    finding.why +=
        formatv("; the bits differ from {0} on{1}", comparison.getName(*drift),
                describeStep(drift->getTensor().record));

  if (verdict.outcome != Outcome::Values)
    finding.fix = "check that both runs use the same model, batch and dtype";
  else if (!record.step)
    finding.fix = "compare the inputs, the weights and the code of this layer";
  else if (record.isGradient())
    finding.fix = "compare the backward pass of this line; `--level op` "
                  "narrows it to one op";
  else
    finding.fix = "compare the weights that this line reads and the code that "
                  "leads to it; `--level op` narrows it to one op";
  return finding;
}

static Finding wordLoss(const Comparison &comparison,
                        const LossVerdict &verdict) {
  Finding finding{.kind = "divergence"};
  bool hasName = !verdict.curve->name.empty() &&
                 std::max(comparison.left.curves.size(),
                          comparison.right.curves.size()) > 1;
  finding.message =
      formatv("the losses first differ in step {0}{1}", verdict.getStep(),
              hasName ? " of " + verdict.curve->name : "");
  if (verdict.outcome != Outcome::Values) {
    finding.label = "this step is only in " +
                    (verdict.left ? comparison.left : comparison.right).path;
    finding.why = "the steps that both runs have agree";
    finding.fix = "check that both runs finished, and count steps alike";
    return finding;
  }
  finding.label = formatv("{0} against {1}", showNumber(verdict.left->value),
                          showNumber(verdict.right->value));
  finding.why = "that is beyond " + describeTolerance(verdict.tolerance);
  finding.fix = "probe both runs up to this step, with `--save-tensors`, to "
                "find the first tensor that differs";
  bool isRight = comparison.right.isProbe;
  (isRight ? comparison.right : comparison.left)
      .getSites(verdict.curve->rank)
      .blame((isRight ? verdict.right : verdict.left)->site, finding);
  return finding;
}

std::optional<Finding> probe::findDivergence(const Comparison &comparison) {
  auto findTensor = [&](auto isWanted) -> const Verdict * {
    auto found = llvm::find_if(comparison.tensors, isWanted);
    return found == comparison.tensors.end() ? nullptr : &*found;
  };
  // After a port or a change of dtype, names and dtypes differ from the start,
  // and the first wrong number is what the user is after.
  const Verdict *tensor = findTensor([](const Verdict &verdict) {
    return verdict.outcome == Outcome::Values ||
           verdict.outcome == Outcome::Shape;
  });
  const LossVerdict *loss = nullptr;
  for (const LossVerdict &verdict : comparison.losses)
    if (verdict.outcome == Outcome::Values &&
        (!loss ||
         (verdict.curve != loss->curve && verdict.getStep() < loss->getStep())))
      loss = &verdict;
  if (tensor && (!loss || tensor->getTensor().record.step <= loss->getStep()))
    return wordTensor(comparison, *tensor);
  if (loss)
    return wordLoss(comparison, *loss);

  if (const Verdict *other = findTensor([](const Verdict &verdict) {
        return !isMatch(verdict.outcome) &&
               verdict.outcome != Outcome::Unreadable;
      }))
    return wordTensor(comparison, *other);
  for (const LossVerdict &verdict : comparison.losses)
    if (!isMatch(verdict.outcome))
      return wordLoss(comparison, verdict);
  return std::nullopt;
}
