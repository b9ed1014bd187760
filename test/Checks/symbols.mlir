// RUN: not sb-opt --sb-check --split-input-file %s -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --implicit-check-not=error: --implicit-check-not=warning:
// RUN: not sb-opt --sb-check --split-input-file --dynamic-shapes=false %s -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --check-prefix=FIXED --implicit-check-not=error: --implicit-check-not=warning:

!column = tensor<?x1xf32, #sb.symbols<"n" = 4>>
!row = tensor<?xf32, #sb.symbols<"n" = 4>>
sb.program version 1 {
  %p = sb.input requires_grad : !column
  %y = sb.input : !row
  // CHECK: :[[@LINE+2]]:{{.*}} error: [broadcast] [n, 1] against [n] broadcasts to [n, n]
  // FIXED: :[[@LINE+1]]:{{.*}} error: [broadcast] [4, 1] against [4] broadcasts to [4, 4]
  %loss = sb.op "mse_loss"(%p, %y) : (!column, !row) -> tensor<f32>
  sb.output(%loss : tensor<f32>)
}

// -----

// Only the symbols show that the weights of samples meet the axis of time.
!grid = tensor<?x?xf32, #sb.symbols<"batch" = 4, "time" = 4>>
!samples = tensor<?xf32, #sb.symbols<"batch" = 4>>
sb.program version 1 {
  %p = sb.input requires_grad : !grid
  %w = sb.input : !samples
  // CHECK: :[[@LINE+1]]:{{.*}} error: [broadcast] [batch, time] against [batch] lines `time` up with `batch`
  %weighted = sb.op "mul"(%p, %w) : (!grid, !samples) -> !grid
  sb.output(%weighted : !grid)
}

// -----

// Two names for what may be one axis.
!n = tensor<?xf32, #sb.symbols<"n" = 4>>
!m = tensor<?xf32, #sb.symbols<"m" = 4>>
sb.program version 1 {
  %p = sb.input requires_grad : !n
  %y = sb.input : !m
  // CHECK: :[[@LINE+1]]:{{.*}} warning: [broadcast] [n] against [m] lines `n` up with `m`
  %gap = sb.op "sub"(%p, %y) : (!n, !m) -> !n
  sb.output(%gap : !n)
}
