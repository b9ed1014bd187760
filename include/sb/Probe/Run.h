// One side of a comparison, as read from the disk.

#ifndef SB_PROBE_RUN_H
#define SB_PROBE_RUN_H

#include "sb/Probe/Record.h"

namespace sb::probe {

struct Tensor {
  unsigned rank = 0;
  /// Of a file that no probe wrote, this has only the name.
  Record record;
  /// Where its values are, if they were saved, and the same within the folder.
  std::string path, relativePath;
};

/// The losses of one rank or one log. A log can repeat a step.
struct Curve {
  std::string name;
  std::vector<Loss> losses;
  unsigned rank = 0;
};

bool fromJSON(const llvm::json::Value &json, Curve &curve,
              llvm::json::Path path);

struct Run {
  std::string path;
  bool isProbe = false;
  /// A probe's are in execution order within each rank.
  std::vector<Tensor> tensors;
  std::vector<Curve> curves;
  std::map<unsigned, Sites> sitesByRank;
  std::vector<std::string> errors;

  const Sites &getSites(unsigned rank) const;
};

/// Reads a probe folder or one rank of it, a folder of .npy files, or one such
/// file. Files carry no execution order, so theirs is a guess: the forward
/// files by name, and then the backward files in reverse. With `byTime`, it is
/// the order in which they were written.
Run readRun(StringRef path, bool byTime);

} // namespace sb::probe

#endif
