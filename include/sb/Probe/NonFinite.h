// Decides which of the NaNs and infinities that a run met are findings.

#ifndef SB_PROBE_NONFINITE_H
#define SB_PROBE_NONFINITE_H

#include "sb/Probe/Record.h"

namespace sb::probe {

/// An op whose result was not finite, though its inputs were.
struct Origin {
  /// "computed"; "written", as a constant among the op's arguments; or "given",
  /// when no op made it, and this is the first one that read it.
  std::string how;
  /// "forward", "backward", "optimizer", or "hook" for other code that runs
  /// during backward.
  std::string stage;
  std::string op, module;
  /// What was given, if it has a name.
  std::string subject;
  /// For a backward op, the site of its forward op.
  unsigned site = 0, step = 0, microStep = 0;
  /// Bits of `NonFinite`.
  unsigned kinds = 0;
  bool requiresGrad = false, gradEnabled = false;
};

/// A tensor that is not finite, and why.
struct Sighting {
  /// The result of an "op", of a "module", or of a whole "model"; a "loss"; the
  /// gradient of a "parameter"; or a "weight".
  std::string place;
  std::string name;
  bool isGradient = false;
  unsigned kinds = 0;
  /// GradScaler's factor in this step, or 0.
  double lossScale = 0;
  Origin origin;
  /// Where the -inf among the origin's inputs came from, if there was any.
  std::optional<Origin> cause;
};

bool fromJSON(const llvm::json::Value &json, Origin &origin,
              llvm::json::Path path);
bool fromJSON(const llvm::json::Value &json, Sighting &sighting,
              llvm::json::Path path);

/// Keeps the first sighting of each level.
class NonFiniteJudge {
public:
  void add(const Sighting &sighting);
  /// Everything after the first bug is its consequence.
  bool isSettled() const { return first.contains(Level::Bug); }
  /// When the gravest finding arose, as numbers that sort in time.
  std::vector<unsigned> getMoment() const;
  std::vector<Finding> getFindings(const Sites &sites) const;

private:
  std::map<Level, Sighting> first;
};

} // namespace sb::probe

#endif
