module @jit_f attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<8x12xf32>, %arg1: tensor<12x20xf32>, %arg2: tensor<8xi32>) -> (tensor<8x20xf32> {jax.result_info = "result[0]"}, tensor<5xf32> {jax.result_info = "result[1]"}) {
    %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x12xf32>, tensor<12x20xf32>) -> tensor<8x20xf32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<5xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %2:6 = stablehlo.while(%iterArg = %arg0, %iterArg_0 = %arg1, %iterArg_1 = %arg2, %iterArg_2 = %c, %iterArg_3 = %0, %iterArg_4 = %1) : tensor<8x12xf32>, tensor<12x20xf32>, tensor<8xi32>, tensor<i32>, tensor<8x20xf32>, tensor<5xf32>
    cond {
      %c_5 = stablehlo.constant dense<3> : tensor<i32>
      %3 = stablehlo.compare LT, %iterArg_2, %c_5, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %3 : tensor<i1>
    } do {
      %3:2 = func.call @closed_call(%iterArg, %iterArg_0, %iterArg_1, %iterArg_3, %iterArg_4) : (tensor<8x12xf32>, tensor<12x20xf32>, tensor<8xi32>, tensor<8x20xf32>, tensor<5xf32>) -> (tensor<8x20xf32>, tensor<5xf32>)
      %c_5 = stablehlo.constant dense<1> : tensor<i32>
      %4 = stablehlo.add %iterArg_2, %c_5 : tensor<i32>
      stablehlo.return %iterArg, %iterArg_0, %iterArg_1, %4, %3#0, %3#1 : tensor<8x12xf32>, tensor<12x20xf32>, tensor<8xi32>, tensor<i32>, tensor<8x20xf32>, tensor<5xf32>
    }
    return %2#4, %2#5 : tensor<8x20xf32>, tensor<5xf32>
  }
  func.func private @closed_call(%arg0: tensor<8x12xf32>, %arg1: tensor<12x20xf32>, %arg2: tensor<8xi32>, %arg3: tensor<8x20xf32>, %arg4: tensor<5xf32>) -> (tensor<8x20xf32>, tensor<5xf32>) {
    %0 = stablehlo.slice %arg3 [0:1, 0:1] : (tensor<8x20xf32>) -> tensor<1x1xf32>
    %1 = stablehlo.reshape %0 : (tensor<1x1xf32>) -> tensor<f32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %2 = stablehlo.compare GT, %1, %cst, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %3 = stablehlo.convert %2 : (tensor<i1>) -> tensor<i32>
    %4 = "stablehlo.case"(%3) ({
      %13 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<8x12xf32>, tensor<12x20xf32>) -> tensor<8x20xf32>
      %14 = stablehlo.maximum %arg3, %13 : tensor<8x20xf32>
      stablehlo.return %14 : tensor<8x20xf32>
    }, {
      %cst_2 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
      %13 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<8x20xf32>
      %14 = stablehlo.subtract %arg3, %13 : tensor<8x20xf32>
      stablehlo.return %14 : tensor<8x20xf32>
    }) : (tensor<i32>) -> tensor<8x20xf32>
    %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %5 = stablehlo.reduce(%4 init: %cst_0) applies stablehlo.add across dimensions = [1] : (tensor<8x20xf32>, tensor<f32>) -> tensor<8xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %6 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i32>) -> tensor<8xi32>
    %7 = stablehlo.compare LT, %arg2, %6, SIGNED : (tensor<8xi32>, tensor<8xi32>) -> tensor<8xi1>
    %c_1 = stablehlo.constant dense<5> : tensor<i32>
    %8 = stablehlo.broadcast_in_dim %c_1, dims = [] : (tensor<i32>) -> tensor<8xi32>
    %9 = stablehlo.add %arg2, %8 : tensor<8xi32>
    %10 = stablehlo.select %7, %9, %arg2 : tensor<8xi1>, tensor<8xi32>
    %11 = stablehlo.broadcast_in_dim %10, dims = [0] : (tensor<8xi32>) -> tensor<8x1xi32>
    %12 = "stablehlo.scatter"(%arg4, %11, %5) <{indices_are_sorted = false, scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>, unique_indices = false}> ({
    ^bb0(%arg5: tensor<f32>, %arg6: tensor<f32>):
      %13 = stablehlo.add %arg5, %arg6 : tensor<f32>
      stablehlo.return %13 : tensor<f32>
    }) : (tensor<5xf32>, tensor<8x1xi32>, tensor<8xf32>) -> tensor<5xf32>
    return %4, %12 : tensor<8x20xf32>, tensor<5xf32>
  }
}
