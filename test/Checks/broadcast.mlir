// RUN: not sb-opt %s --detect-broadcasts -o /dev/null 2>&1 | FileCheck %s --implicit-check-not=[broadcast]

!s = tensor<f32>
!flat = tensor<4xf32>
!column = tensor<4x1xf32>
!row = tensor<1x4xf32>
!square = tensor<4x4xf32>

sb.program version 1 {
  %p = sb.input requires_grad : !column
  %q = sb.input requires_grad : !column
  %y = sb.input : !flat
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [broadcast] [4, 1] against [4] broadcasts to [4, 4]
  %0 = sb.op "mse_loss"(%p, %y) : (!column, !flat) -> !s
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [broadcast] [4, 1] against [4]
  %error = sb.op "sub"(%y, %q) : (!flat, !column) -> !square
  %absolute = sb.op "abs"(%error) : (!square) -> !square
  // Its consequences are not reported again.
  %weighted = sb.op "mul"(%absolute, %y) : (!square, !flat) -> !square
  %1 = sb.op "mean"(%weighted) : (!square) -> !s
  sb.backward(%0, %1 : !s, !s)
}

// It holds for every N.
!ncolumn = tensor<?x1xf32, #sb.symbols<"n">>
!nflat = tensor<?xf32, #sb.symbols<"n">>
sb.program version 1 {
  %p = sb.input requires_grad : !ncolumn
  %y = sb.input : !nflat
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [broadcast] [n, 1] against [n] broadcasts to [n, n]
  %0 = sb.op "l1_loss"(%p, %y) : (!ncolumn, !nflat) -> !s
  sb.backward(%0 : !s)
}

// An axis added on the spot is intent, unless the pairs are only squared and averaged.
sb.program version 1 {
  %p = sb.input requires_grad : !flat
  %y = sb.input : !flat
  %turned = sb.op "unsqueeze"(%y, dim = 1) : (!flat) -> !column loc("t.py":1:1)
  %margin = sb.op "sub"(%turned, %p) : (!column, !flat) -> !square loc("t.py":1:9)
  %hinge = sb.op "relu"(%margin) : (!square) -> !square
  %0 = sb.op "mean"(%hinge) : (!square) -> !s
  %again = sb.op "unsqueeze"(%y, dim = 1) : (!flat) -> !column loc("t.py":2:1)
  // CHECK: t.py:2:9: error: [broadcast]
  %error = sb.op "sub"(%again, %p) : (!column, !flat) -> !square loc("t.py":2:9)
  %squared = sb.op "pow"(%error, exponent = 2) : (!square) -> !square
  %1 = sb.op "mean"(%squared) : (!square) -> !s
  sb.backward(%0, %1 : !s, !s)
}

sb.program version 1 {
  %p = sb.input requires_grad : tensor<5x4xf32>
  %targets = sb.input : tensor<5x4xf32>
  %one = sb.op "slice"(%targets, dim = 0, end = 1) : (tensor<5x4xf32>) -> !row
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [broadcast] a batch [5, 4] is compared with one sample [1, 4]
  %0 = sb.op "sub"(%p, %one) : (tensor<5x4xf32>, !row) -> tensor<5x4xf32>
  // A statistic and a fixed centre are meant.
  %mean = sb.op "mean"(%targets, dim = [0], keepdim = true) : (tensor<5x4xf32>) -> !row
  %1 = sb.op "sub"(%p, %mean) : (tensor<5x4xf32>, !row) -> tensor<5x4xf32>
  %centre = sb.input : !row
  %2 = sb.op "sub"(%p, %centre) : (tensor<5x4xf32>, !row) -> tensor<5x4xf32>
  %labels = sb.input : tensor<5x1xf32>
  // CHECK: :[[#@LINE+1]]:{{.*}} warning: [broadcast] `mse_loss` compares [5, 4] with [5, 1]
  %3 = sb.op "mse_loss"(%p, %labels) : (tensor<5x4xf32>, tensor<5x1xf32>) -> !s
  sb.backward(%0, %1, %2, %3 : tensor<5x4xf32>, tensor<5x4xf32>, tensor<5x4xf32>, !s)
}

sb.program version 1 {
  %h = sb.input requires_grad : !square
  %lengths = sb.op "linalg_vector_norm"(%h, dim = [1]) : (!square) -> !flat
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [broadcast] [4] is lined up with the wrong axis of [4, 4]
  %0 = sb.op "div"(%h, %lengths) : (!square, !flat) -> !square
  // Per-feature terms, at the same sizes.
  %means = sb.op "mean"(%h, dim = [0]) : (!square) -> !flat
  %1 = sb.op "sub"(%h, %means) : (!square, !flat) -> !square
  %bias = sb.parameter "bias" : !flat
  %2 = sb.op "add"(%h, %bias) : (!square, !flat) -> !square
  sb.backward(%0, %1, %2 : !square, !square, !square)
}

// Nothing here is a finding.
sb.program version 1 {
  %p = sb.input requires_grad : !column
  %y = sb.input : !flat
  // All pairs within one tensor.
  %same = sb.op "squeeze"(%p) : (!column) -> !flat
  %0 = sb.op "sub"(%p, %same) : (!column, !flat) -> !square
  // A matrix that is ranked by row, and one that is combined with a true matrix.
  %distance = sb.op "sub"(%p, %y) : (!column, !flat) -> !square
  %1 = sb.op "amin"(%distance, dim = [1]) : (!square) -> !flat
  %norms = sb.op "add"(%p, %y) : (!column, !flat) -> !square
  %products = sb.input : !square
  %2 = sb.op "sub"(%norms, %products) : (!square, !square) -> !square
  // A mask, and a metric that no loss depends on.
  %mask = sb.op "eq"(%p, %y) : (!column, !flat) -> tensor<4x4xi1>
  %3 = sb.op "masked_fill"(%products, %mask, value = 0) : (!square, tensor<4x4xi1>) -> !square
  %metric = sb.op "l1_loss"(%p, %y) : (!column, !flat) -> !s
  sb.backward(%0, %1, %2, %3 : !square, !flat, !square, !square)
}
