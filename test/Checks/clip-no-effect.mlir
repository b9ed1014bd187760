// RUN: not sb-opt %s --detect-ineffective-clips=notes -o /dev/null 2>&1 | FileCheck %s --implicit-check-not=[clip-no-effect]

!v = tensor<4xf32>

sb.program version 1 {
  %a = sb.parameter "a" : !v
  %b = sb.parameter "b" : !v
  %optA = sb.optimizer "SGD"(%a : !v)
  %optB = sb.optimizer "SGD"(%b : !v)
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [clip-no-effect] {{.*}} no gradients here yet
  sb.clip_grad(%a : !v)
  sb.backward(%a : !v)
  sb.clip_grad(%a, %b : !v, !v)
  sb.step %optA
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [clip-no-effect] {{.*}} already applied
  sb.clip_grad(%a : !v)
  %g = sb.read_grad %a : !v -> !v
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [clip-no-effect] {{.*}} already applied
  %0 = sb.op "clamp_"(%g, max = 1.0) : (!v) -> !v
  sb.clear_grad(%a : !v)
}
