#loc = loc("t.py":3:1)
module {
  sb.program version 1 recorded {
    sb.module "net.0" = "Linear" called {mention = "conditional"}
    %0 = sb.parameter "w" {sb.observed = {gradient_max = 5.000000e-01 : f64}} : tensor<4xf32>
    %1 = sb.parameter "copy" frozen from(%0 : tensor<4xf32>) : tensor<4xf32>
    %2 = sb.input "coord" requires_grad : tensor<?x3xf32, #sb.symbols<"atoms">>
    %3 = sb.input : tensor<*x!sb.unknown>
    %4 = sb.op "layer_norm"(%0, _, %0, eps = 1.000000e-05, normalized_shape = [4]) part no_grad in "net.0" eval : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
    %5 = sb.op "index"(%0, [_, %3]) parts(%4) no_grad(#loc) {call = "__getitem__"} : (tensor<4xf32>, tensor<*x!sb.unknown>) -> tensor<4xf32>
    %6 = sb.op "fill.Scalar"(%0, on = true, value = 0xFFF0000000000000 : f64, why = "text") : (tensor<4xf32>) -> tensor<4xf32>
    %7 = sb.freeze %0 : tensor<4xf32>
    %8 = sb.escape "item" %0 in "net.0" : tensor<4xf32>
    %9 = sb.from_host "torch.tensor"(%8 : !sb.host) : tensor<4xf32>
    %10 = sb.function "Swish"(%0, %4 : tensor<4xf32>, tensor<4xf32>) forward(%5 : tensor<4xf32>) reentrant returns_none [1] -> tensor<4xf32>
    %11 = sb.grad(%10 : tensor<4xf32>) wrt(%2 : tensor<?x3xf32, #sb.symbols<"atoms">>) create_graph -> tensor<?x3xf32, #sb.symbols<"atoms">>
    %12 = sb.if %8 : !sb.host -> tensor<4xf32> {
      sb.yield %4 : tensor<4xf32>
    } else {
      sb.yield %5 : tensor<4xf32>
    }
    %13 = sb.loop(%0 : tensor<4xf32>) -> tensor<4xf32> {
    ^bb0(%arg0: tensor<4xf32>):
      sb.yield %arg0 : tensor<4xf32>
    }
    sb.backward(%13 : tensor<4xf32>) seeds(%4 : tensor<4xf32>) only(%0 : tensor<4xf32>) create_graph
    %14 = sb.read_grad %0 : tensor<4xf32> -> tensor<4xf32>
    sb.set_grad %0, %14 : tensor<4xf32>, tensor<4xf32>
    %15 = sb.optimizer "loop"(%0 : tensor<4xf32>) manual
    sb.step %15 closure
    sb.clear_grad(%0 : tensor<4xf32>)
    sb.clip_grad(%0 : tensor<4xf32>)
    sb.set_mode "net.0" eval
    sb.next_token %4 from %0 axis 0 length 4 ignored [3] : tensor<4xf32>, tensor<4xf32>
    sb.pattern %0 begin [0] end [2] : tensor<4xf32>
    sb.schedule awaited
    sb.output(%12 : tensor<4xf32>)
  }
}

