// Pairs up the tensors and the losses of two runs.

#include "sb/Probe/Compare.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/ThreadPool.h"

#include <atomic>
#include <set>

using namespace sb;
using namespace sb::probe;

/// Each holds up to 32 MB while it reorders an array in Fortran order.
constexpr unsigned maxThreads = 4;

std::string Comparison::getName(const Verdict &verdict) const {
  const Tensor &tensor = verdict.getTensor();
  if (left.sitesByRank.size() < 2 && right.sitesByRank.size() < 2)
    return tensor.record.name;
  return formatv("rank_{0}/{1}", tensor.rank, tensor.record.name);
}

/// The tensors of `run` that can have a partner in `other`.
static std::vector<const Tensor *> select(const Run &run, const Run &other) {
  // A step that has its loss and no records, though a later one has, was
  // dropped to save space.
  std::set<std::pair<unsigned, unsigned>> dropped;
  std::map<unsigned, unsigned> lastSteps;
  for (const Tensor &tensor : other.tensors)
    lastSteps[tensor.rank] = tensor.record.step;
  for (const Curve &curve : other.curves)
    for (const Loss &loss : curve.losses)
      if (loss.step < lastSteps[curve.rank])
        dropped.emplace(curve.rank, loss.step);
  for (const Tensor &tensor : other.tensors)
    dropped.erase({tensor.rank, tensor.record.step});

  std::vector<const Tensor *> selected;
  for (const Tensor &tensor : run.tensors)
    if (other.isProbe ? !dropped.contains({tensor.rank, tensor.record.step})
                      : !tensor.path.empty())
      selected.push_back(&tensor);
  return selected;
}

/// The order is the leading run's. A tensor that it lacks follows the one that
/// came before it in its own run.
static std::vector<Verdict> pairTensors(const Run &left, const Run &right) {
  using Key = std::tuple<unsigned, unsigned, StringRef>;
  auto keyOf = [&](const Tensor &tensor) -> Key {
    if (left.isProbe && right.isProbe)
      return {tensor.rank, tensor.record.step, tensor.record.name};
    return {0, 0, tensor.relativePath};
  };
  bool leftLeads = left.isProbe || !right.isProbe;
  const Run &leader = leftLeads ? left : right,
            &follower = leftLeads ? right : left;

  struct Slot {
    unsigned step, position, rank;
    const Tensor *leading, *following;
  };
  std::vector<Slot> slots;
  std::map<Key, size_t> slotOf;
  std::map<std::pair<unsigned, unsigned>, unsigned> positions;
  for (const Tensor *tensor : select(leader, follower)) {
    unsigned step = tensor->record.step;
    slotOf[keyOf(*tensor)] = slots.size();
    slots.push_back({step, ++positions[{tensor->rank, step}], tensor->rank,
                     tensor, nullptr});
  }
  Slot previous{};
  for (const Tensor *tensor : select(follower, leader)) {
    if (auto found = slotOf.find(keyOf(*tensor)); found != slotOf.end()) {
      slots[found->second].following = tensor;
      previous = slots[found->second];
      continue;
    }
    if (follower.isProbe &&
        (previous.step != tensor->record.step || previous.rank != tensor->rank))
      previous = {tensor->record.step, 0, tensor->rank};
    slots.push_back(
        {previous.step, previous.position, previous.rank, nullptr, tensor});
  }
  // Ranks run side by side, and an error on one soon reaches the others.
  llvm::sort(slots, [](const Slot &a, const Slot &b) {
    return std::tuple(a.step, a.position, a.rank, !a.leading, a.following) <
           std::tuple(b.step, b.position, b.rank, !b.leading, b.following);
  });
  std::vector<Verdict> verdicts;
  verdicts.reserve(slots.size());
  for (const Slot &slot : slots)
    verdicts.push_back({leftLeads ? slot.leading : slot.following,
                        leftLeads ? slot.following : slot.leading});
  return verdicts;
}

static void judgeAll(Comparison &comparison, const CompareOptions &options) {
  std::atomic<size_t> next = 0;
  auto work = [&] {
    for (size_t i = next++; i < comparison.tensors.size(); i = next++) {
      Verdict &verdict = comparison.tensors[i];
      if (verdict.left && verdict.right) {
        judge(verdict, options);
        continue;
      }
      verdict.outcome = verdict.left ? Outcome::OnlyLeft : Outcome::OnlyRight;
      verdict.detail = "only in " + comparison.getRun(verdict).path;
    }
  };
  llvm::ThreadPoolStrategy strategy = llvm::hardware_concurrency(maxThreads);
  strategy.Limit = true;
  llvm::DefaultThreadPool pool(strategy);
  for (unsigned thread = 0; thread < pool.getMaxConcurrency(); ++thread)
    pool.async(work);
  pool.wait();
}

/// A loss is float32 even where the model is not, so the coarsest dtype counts.
static Tolerance getLossTolerance(const Run &run, const Curve &curve) {
  double loosest = 0;
  auto include = [&](StringRef name) {
    if (std::optional<DType> dtype = parseDType(name))
      loosest = std::max(loosest, Tolerance::of(*dtype).atol);
  };
  for (const Loss &loss : curve.losses)
    include(loss.dtype);
  for (const Tensor &tensor : run.tensors) {
    include(tensor.record.dtype);
    include(tensor.record.autocast);
    loosest = std::max(loosest, tensor.record.hashTolerance);
  }
  return {loosest, 0};
}

static Outcome judgeLoss(const LossVerdict &verdict) {
  if (!verdict.left || !verdict.right)
    return verdict.left ? Outcome::OnlyLeft : Outcome::OnlyRight;
  double left = verdict.left->value, right = verdict.right->value;
  if (Tolerance().accepts(left, right))
    return Outcome::Identical;
  // In binary, 4.21001 - 4.21 is a little more than 1e-5.
  Tolerance decimal = verdict.tolerance;
  if (decimal.atol > 0)
    decimal.rtol += 4 * std::numeric_limits<double>::epsilon();
  return decimal.accepts(left, right) ? Outcome::Close : Outcome::Values;
}

static void compareCurves(Comparison &comparison, const Curve *left,
                          const Curve *right, const CompareOptions &options) {
  Tolerance tolerance;
  // The nth time that a step appears is compared with the nth time.
  std::map<std::pair<unsigned, unsigned>, LossVerdict> steps;
  for (bool isLeft : {true, false}) {
    const Curve *curve = isLeft ? left : right;
    if (!curve)
      continue;
    const Run &run = isLeft ? comparison.left : comparison.right;
    tolerance.atol =
        std::max(tolerance.atol, getLossTolerance(run, *curve).atol);
    std::map<unsigned, unsigned> seen;
    for (const Loss &loss : curve->losses) {
      LossVerdict &verdict = steps[{seen[loss.step]++, loss.step}];
      (isLeft ? verdict.left : verdict.right) = &loss;
    }
  }
  if (options.dtype)
    tolerance.atol = Tolerance::of(*options.dtype).atol;
  for (auto &[key, verdict] : steps) {
    verdict.curve = right ? right : left;
    verdict.tolerance = options.choose(tolerance);
    verdict.outcome = judgeLoss(verdict);
    comparison.losses.push_back(verdict);
  }
}

static void compareLosses(Comparison &comparison,
                          const CompareOptions &options) {
  const std::vector<Curve> &lefts = comparison.left.curves,
                           &rights = comparison.right.curves;
  if (lefts.empty() || rights.empty())
    return;
  // A single log has no name to go by, and is what rank 0 printed.
  if (lefts[0].name.empty() || rights[0].name.empty()) {
    for (const Run *run : {&comparison.left, &comparison.right})
      if (!run->isProbe && run->curves.size() > 1)
        return comparison.report.errors.push_back(
            run->path + ": holds several logs; name one of them");
    return compareCurves(comparison, lefts.data(), rights.data(), options);
  }
  llvm::StringMap<const Curve *> unpaired;
  for (const Curve &curve : rights)
    unpaired[curve.name] = &curve;
  for (const Curve &curve : lefts)
    compareCurves(comparison, &curve,
                  std::exchange(unpaired[curve.name], nullptr), options);
  for (const Curve &curve : rights)
    if (unpaired[curve.name])
      compareCurves(comparison, nullptr, &curve, options);
}

Comparison probe::compare(const Run &left, const Run &right,
                          const CompareOptions &options) {
  Comparison comparison{left, right};
  Report &report = comparison.report;
  if (!left.tensors.empty() && !right.tensors.empty())
    comparison.tensors = pairTensors(left, right);
  judgeAll(comparison, options);
  compareLosses(comparison, options);

  llvm::StringSet<> said;
  auto complain = [&](StringRef errors) {
    for (StringRef error : llvm::split(errors, '\n'))
      if (said.insert(error).second)
        report.errors.push_back(error.str());
  };
  for (const Run *run : {&left, &right})
    llvm::for_each(run->errors, complain);
  std::set<unsigned> steps;
  auto isCompared = [](Outcome outcome) { return outcome <= Outcome::DType; };
  for (const Verdict &verdict : comparison.tensors) {
    if (verdict.outcome == Outcome::Unreadable)
      complain(verdict.detail);
    else if (isCompared(verdict.outcome))
      steps.insert(verdict.getTensor().record.step);
  }
  for (const LossVerdict &verdict : comparison.losses)
    if (isCompared(verdict.outcome))
      steps.insert(verdict.getStep());
  report.steps = steps.size();
  if (!comparison.tensors.empty() && !left.isProbe && !right.isProbe)
    report.steps = 0;

  if (steps.empty() && report.errors.empty())
    report.errors.push_back(formatv(
        "nothing could be compared: {0} and {1} have no tensor and no step in "
        "common{2}",
        left.path, right.path,
        left.isProbe != right.isProbe && !comparison.tensors.empty()
            ? "; .npy files pair up with a probe's saved tensors, by path"
            : ""));
  if (steps.empty())
    return comparison;
  if (std::optional<Finding> finding = findDivergence(comparison))
    report.findings.push_back(std::move(*finding));
  report.tidy();
  return comparison;
}
