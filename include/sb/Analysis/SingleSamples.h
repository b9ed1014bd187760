// Where a tensor that lacks a batch, [1, ...] or just [...], came from: was it
// cut out of a batch, or has it always stood alone?

#ifndef SB_ANALYSIS_SINGLESAMPLES_H
#define SB_ANALYSIS_SINGLESAMPLES_H

#include "sb/Dialect/Ops.h"

namespace sb {

struct SampleOrigin {
  enum Kind : uint8_t {
    Picked,    ///< One of several along a first axis: `batch[i]`, `batch[:1]`.
    Statistic, ///< Computed from all of them: `batch.mean(0)`.
    Alone,     ///< No larger tensor is in sight.
  };
  Kind kind;
  /// Where the trail ends: the result of the pick, or the earliest value.
  Value value;
};

/// `hasAxis` says whether the value has a first axis of size one for a batch.
SampleOrigin findSampleOrigin(Value value, bool hasAxis);

} // namespace sb

#endif
