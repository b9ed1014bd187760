// RUN: not sb-opt %s --detect-not-in-optimizer=notes -o /dev/null 2>&1 | FileCheck %s --implicit-check-not=[not-in-optimizer]

!v = tensor<4xf32>

sb.program version 1 {
  sb.module "" = "Net" called
  sb.module "head" = "Linear" called
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [not-in-optimizer] {{.*}} `parameters()` does not find
  sb.module "hidden.0" = "Linear" called {unregistered}
  // CHECK: parameters: hidden.0.weight
  %head = sb.parameter "head.weight" : !v
  %listed = sb.parameter "hidden.0.weight" : !v
  // CHECK: :[[#@LINE+1]]:{{.*}} error: [not-in-optimizer] {{.*}} before they exist
  %opt = sb.optimizer "SGD"(%head : !v)
  // CHECK: parameters: late
  %late = sb.parameter "late" : !v
  sb.backward(%head, %listed, %late : !v, !v, !v)
  sb.step %opt
}

sb.program version 1 {
  sb.module "net" = "Net" called
  %w = sb.parameter "net.weight" : !v
  %own = sb.parameter "criterion.scale" : !v
  %frozen = sb.parameter "frozen" frozen : !v
  %byHand = sb.parameter "by_hand" : !v
  %waiting = sb.parameter "waiting" : !v
  // CHECK: :[[#@LINE+1]]:{{.*}} warning: [not-in-optimizer]
  %opt = sb.optimizer "SGD"(%w : !v)
  // CHECK: parameters: criterion.scale{{$}}
  %other = sb.optimizer "SGD"(%waiting : !v)
  sb.backward(%w, %own, %frozen, %byHand, %waiting : !v, !v, !v, !v, !v)
  %g = sb.read_grad %byHand : !v -> !v
  %0 = sb.op "sub_"(%byHand, %g) no_grad : (!v, !v) -> !v
  sb.step %opt
}
