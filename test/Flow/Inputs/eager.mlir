!t = tensor<4xf32>
sb.program version 1 {
  %a = sb.parameter "a" : !t
  %b = sb.parameter "b" : !t
  %teacher = sb.parameter "teacher" : !t
  %y = sb.op "sin"(%a) : (!t) -> !t loc("model.py":1:1)
  %target = sb.op "cos"(%teacher) no_grad : (!t) -> !t loc("model.py":2:1)
  %z = sb.op "mul"(%y, %b) : (!t, !t) -> !t loc("model.py":3:1)
  %skip = sb.op "mul"(%z, %y) : (!t, !t) -> !t loc("model.py":4:1)
  %loss = sb.op "mse_loss"(%skip, %target) : (!t, !t) -> tensor<f32> loc("model.py":5:1)
  sb.name "fit" %loss : tensor<f32>
  sb.output(%loss : tensor<f32>)
}
