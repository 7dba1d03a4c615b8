func.func @main(%table: tensor<3xf32>, %row: tensor<i32>) -> (tensor<1xf32>, tensor<i1>) attributes {
  terrazzo.argument_names = ["serve/table", "row"],
  terrazzo.result_names = ["größe"],
  terrazzo.checks = ["the row is out of range"]
} {
  %found = stablehlo.dynamic_slice %table, %row, sizes = [1] : (tensor<3xf32>, tensor<i32>) -> tensor<1xf32>
  %rows = stablehlo.constant dense<3> : tensor<i32>
  %is_bad = stablehlo.compare GE, %row, %rows : (tensor<i32>, tensor<i32>) -> tensor<i1>
  return %found, %is_bad : tensor<1xf32>, tensor<i1>
}
