// RUN: not sb-opt %s --detect-double-activations -o /dev/null 2>&1 | FileCheck %s --implicit-check-not=[double-activation]

!s = tensor<f32>
!m = tensor<4x3xf32>
!y = tensor<4xi64>

sb.program version 1 {
  %z = sb.input requires_grad : !m
  %y = sb.input : !y

  %a = sb.op "softmax"(%z, dim = 1) : (!m) -> !m
  %half = sb.op "_to_copy"(%a) : (!m) -> tensor<4x3xf16>
  %flat = sb.op "view"(%half) : (tensor<4x3xf16>) -> tensor<12xf16>
  %clamped = sb.op "clamp"(%flat, min = 1.0e-6) : (tensor<12xf16>) -> tensor<12xf16>
  %both = sb.op "cat"([%clamped, %flat]) : (tensor<12xf16>, tensor<12xf16>) -> tensor<24xf16>
  %part = sb.op "slice"(%both, end = 12) : (tensor<24xf16>) -> tensor<12xf16>
  %rows = sb.op "view"(%part) : (tensor<12xf16>) -> tensor<4x3xf16>
  // CHECK: :[[#@LINE+2]]:{{.*}} error: [double-activation] `cross_entropy_loss` is applied to the output of `softmax`
  // CHECK: :[[#@LINE-8]]:{{.*}} note: they are made here
  %0 = sb.op "cross_entropy_loss"(%rows, %y) : (tensor<4x3xf16>, !y) -> !s

  %b = sb.op "softmax"(%z, dim = 1) : (!m) -> !m
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [double-activation] `nll_loss` {{.*}} needs log-probabilities
  %1 = sb.op "nll_loss"(%b, %y) : (!m, !y) -> !s

  %c = sb.op "sigmoid"(%z) : (!m) -> !m
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [double-activation] `binary_cross_entropy_with_logits` {{.*}} `sigmoid`
  %2 = sb.op "binary_cross_entropy_with_logits"(%c, %z) : (!m, !m) -> !s

  %d = sb.op "softmax"(%z, dim = 1) : (!m) -> !m
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [double-activation] `log_softmax` {{.*}} `softmax`
  %3 = sb.op "log_softmax"(%d, dim = -1) : (!m) -> !m

  %e = sb.op "softmax"(%z, dim = 1) : (!m) -> !m
  // CHECK: :[[#@LINE+1]]:{{.*}} warning: [double-activation] `softmax` {{.*}} `softmax`
  %4 = sb.op "softmax"(%e, dim = 1) : (!m) -> !m
  sb.backward(%0, %1, %2, %3, %4 : !s, !s, !s, !m, !m)
}

// Nothing here is a finding.
sb.program version 1 {
  %z = sb.input requires_grad : !m
  %y = sb.input : !y
  %p = sb.op "softmax"(%z, dim = 1) : (!m) -> !m
  %gates = sb.op "sigmoid"(%z) : (!m) -> !m

  %log = sb.op "log"(%p) : (!m) -> !m
  %0 = sb.op "cross_entropy_loss"(%log, %y) : (!m, !y) -> !s
  %1 = sb.op "cross_entropy_loss"(%z, %p) : (!m, !m) -> !s
  %2 = sb.op "binary_cross_entropy"(%gates, %p) : (!m, !m) -> !s
  %capped = sb.op "mul"(%gates, other = 30.0) : (!m) -> !m
  %3 = sb.op "cross_entropy_loss"(%capped, %y) : (!m, !y) -> !s
  %4 = sb.op "softmax"(%p, dim = 0) : (!m) -> !m
  %5 = sb.op "softmax"(%gates, dim = 1) : (!m) -> !m
  %picked = sb.op "nll_loss"(%p, %y, reduction = 0) : (!m, !y) -> tensor<4xf32>
  %positive = sb.op "neg"(%picked) : (tensor<4xf32>) -> tensor<4xf32>
  %6 = sb.op "log"(%positive) : (tensor<4xf32>) -> tensor<4xf32>
  %metric = sb.op "cross_entropy_loss"(%p, %y) : (!m, !y) -> !s
  sb.backward(%0, %1, %2, %3, %4, %5, %6 : !s, !s, !s, !s, !m, !m, tensor<4xf32>)
}
