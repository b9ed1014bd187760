// RUN: not sb-opt %s --detect-loss-inputs -o /dev/null 2>&1 | FileCheck %s --implicit-check-not=[loss-input]

!s = tensor<f32>
!m = tensor<4x4xf32>
!y = tensor<4xi64>

sb.program version 1 {
  %x = sb.input : !m
  %y = sb.input : !y
  %w = sb.parameter "w" : !m
  %z = sb.op "linear"(%x, %w) : (!m, !m) -> !m
  %p = sb.op "softmax"(%z, dim = 1) : (!m) -> !m
  %l = sb.op "log_softmax"(%z, dim = 1) : (!m) -> !m

  %scaled = sb.op "div"(%z, other = 2.0) : (!m) -> !m
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [loss-input] `nll_loss` gets raw scores as its input
  %0 = sb.op "nll_loss"(%scaled, %y) : (!m, !y) -> !s
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [loss-input] `kl_div` gets probabilities as its input
  %1 = sb.op "kl_div"(%p, %p) : (!m, !m) -> !s
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [loss-input] `kl_div` gets log-probabilities as its target
  %2 = sb.op "kl_div"(%l, %l) : (!m, !m) -> !s
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [loss-input] `cross_entropy_loss` gets raw scores as its target
  %3 = sb.op "cross_entropy_loss"(%z, %z) : (!m, !m) -> !s

  %4 = sb.op "nll_loss"(%l, %y) : (!m, !y) -> !s
  %5 = sb.op "kl_div"(%l, %p) : (!m, !m) -> !s
  %6 = sb.op "kl_div"(%l, %l, log_target = true) : (!m, !m) -> !s
  // What is not known is not wrong.
  %7 = sb.op "nll_loss"(%x, %y) : (!m, !y) -> !s
  // Cross entropy by hand.
  %own = sb.op "linear"(%x, %w) : (!m, !m) -> !m
  %8 = sb.op "nll_loss"(%own, %y) : (!m, !y) -> !s
  %9 = sb.op "logsumexp"(%own, dim = [1]) : (!m) -> tensor<4xf32>
  sb.backward(%0, %1, %2, %3, %4, %5, %6, %7, %8, %9 : !s, !s, !s, !s, !s, !s, !s, !s, !s, tensor<4xf32>)
}
