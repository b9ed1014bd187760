// RUN: not sb-opt %s --detect-flow-mismatches --split-input-file -o /dev/null 2>&1 | FileCheck %s --implicit-check-not=[flow-mismatch]

// A force loss needs the derivative of `tanh_backward`, which the pair of detaches cuts.
!t = tensor<4xf32>
sb.program version 1 {
  %w = sb.parameter "w" : !t
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [flow-mismatch] {{.*}} the result that `tanh` saves
  %y = sb.op "tanh"(%w) : (!t) -> !t
  %saved = sb.op "detach"(%y) : (!t) -> !t
  %energy = sb.op "mul"(%y, %w) : (!t, !t) -> !t
  %unpacked = sb.op "detach"(%saved) : (!t) -> !t
  %force = sb.op "tanh_backward"(%w, %unpacked) : (!t, !t) -> !t
  sb.backward(%force : !t)
}

// -----

// Nothing differentiates the gradient again.
!t = tensor<4xf32>
sb.program version 1 {
  %w = sb.parameter "w" : !t
  %y = sb.op "tanh"(%w) : (!t) -> !t
  %saved = sb.op "detach"(%y) : (!t) -> !t
  %energy = sb.op "mul"(%y, %w) : (!t, !t) -> !t
  %unpacked = sb.op "detach"(%saved) : (!t) -> !t
  %force = sb.op "tanh_backward"(%w, %unpacked) : (!t, !t) -> !t
  sb.backward(%energy : !t)
}

// -----

// The user's own: one detach, and two of a result that no op saves.
!t = tensor<4xf32>
sb.program version 1 {
  %w = sb.parameter "w" : !t
  %y = sb.op "tanh"(%w) : (!t) -> !t
  %once = sb.op "detach"(%y) : (!t) -> !t
  %z = sb.op "mul"(%y, %once) : (!t, !t) -> !t
  %kept = sb.op "detach"(%z) : (!t) -> !t
  %twice = sb.op "detach"(%kept) : (!t) -> !t
  %loss = sb.op "mul"(%z, %twice) : (!t, !t) -> !t
  sb.backward(%loss : !t)
}

// -----

// A run has such pairs only in a traced graph.
!t = tensor<4xf32>
sb.program version 1 recorded {
  %w = sb.parameter "w" : !t
  %y = sb.op "tanh"(%w) : (!t) -> !t
  %kept = sb.op "detach"(%y) : (!t) -> !t
  %twice = sb.op "detach"(%kept) : (!t) -> !t
  %loss = sb.op "mul"(%y, %twice) : (!t, !t) -> !t
  sb.backward(%loss : !t)
}
