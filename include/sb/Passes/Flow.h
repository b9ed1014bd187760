// Gradient flow per loss term, in one capture and between two.

#ifndef SB_PASSES_FLOW_H
#define SB_PASSES_FLOW_H

#include "sb/Analysis/Facts.h"
#include "sb/Report/Report.h"

#include <set>

namespace sb {

/// The table of terms against parameters. With `why`, which is a parameter's
/// name, also the path or the cut between it and each term.
Report reportFlow(Facts &facts, StringRef why = "");

using Names = std::set<std::string>;

/// How one term differs between the eager baseline and the compiled code.
struct TermComparison {
  std::string name;
  /// The parameters that get a gradient other than zero.
  Names eager, compiled;
  /// Those that do on one side only.
  Names lost, gained;

  /// From the graphs: those that get a gradient on both sides, over fewer or
  /// more paths when compiled.
  Names lostSome, gainedSome;

  /// From numbers.
  bool measured = false, valueMatches = true, nonFinite = false;
  Names wrong, noneVsZero;
  /// What every compiled gradient is the eager one times, where that is so.
  std::optional<double> scale;
  double eagerValue = 0, compiledValue = 0;

  bool differs() const;
  /// Takes in the same term of another batch.
  void merge(const TermComparison &other);
};

/// One way of running the compiled code, and what came of it.
struct Stage {
  std::string name;
  bool differs = false;
  /// The exception, if it raised one.
  std::string error;
};

struct FlowComparison {
  /// The parameters that train in the baseline.
  Names parameters;
  std::vector<TermComparison> terms;
  std::vector<Finding> findings;
  std::vector<Stage> stages;
  std::vector<std::string> errors;

  /// Takes in what one batch gave, or the `error` that the compiled code
  /// raised, and finds the lines behind it. Returns whether the two sides
  /// agree.
  bool addBatch(Facts &eager, Facts &compiled,
                std::vector<TermComparison> measured, StringRef error);

  Report toReport() const;
};

/// Compares two programs without running them.
FlowComparison compareFlow(Facts &eager, Facts &compiled);

} // namespace sb

#endif
