// RUN: terrazzo opt %s --lower-quantized --decompose-stablehlo --canonicalize --cse --fold-zero-points | FileCheck %s

!x = tensor<4x2x!quant.uniform<u8:f32, 0.5:10>>
!w = tensor<2x3x!quant.uniform<i8:f32, 0.25>>
!sums = tensor<4x3x!quant.uniform<i32:f32, 0.125>>

// The zero point times the sum of each column is one constant.
// CHECK-LABEL: @product(%arg0: tensor<4x2xui8>) -> tensor<4x3xi32>
// CHECK-DAG: %[[BYTES:.*]] = stablehlo.constant {{.*}} : tensor<2x3xi8>
// CHECK-DAG: stablehlo.constant dense<{{\[+}}50, 70, 90{{\]+}}>
// CHECK-DAG: %[[X:.*]] = stablehlo.convert %arg0
// CHECK-DAG: %[[W:.*]] = stablehlo.convert %[[BYTES]]
// CHECK: %[[SUMS:.*]] = stablehlo.dot_general %[[X]], %[[W]]
// CHECK-NOT: stablehlo.reduce
// CHECK: %[[RESULT:.*]] = stablehlo.subtract %[[SUMS]]
// CHECK-NEXT: return %[[RESULT]]
func.func @product(%x: !x) -> !sums {
  %w = stablehlo.constant() {value = dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi8>} : () -> !w
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (!x, !w) -> !sums
  return %0 : !sums
}

// CHECK-LABEL: @hybrid
// CHECK: %[[BYTES:.*]] = stablehlo.constant {{.*}} : tensor<2x3xi8>
// CHECK: %[[STEPS:.*]] = stablehlo.convert %[[BYTES]]
// CHECK-NEXT: %[[W:.*]] = stablehlo.multiply %[[STEPS]]
// CHECK-NEXT: stablehlo.dot_general %arg0, %[[W]]
func.func @hybrid(%x: tensor<4x2xf32>) -> tensor<4x3xf32> {
  %w = stablehlo.constant() <{value = dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi8>}> : () -> !w
  %0 = stablehlo.dot %x, %w : (tensor<4x2xf32>, !w) -> tensor<4x3xf32>
  return %0 : tensor<4x3xf32>
}

// CHECK-LABEL: @constant_floats_are_quantized_once
// CHECK-NEXT: stablehlo.constant dense<{{\[\[}}4, 127, 0], [-2, -128, 2]]> : tensor<2x3xi8>
// CHECK-NEXT: return
func.func @constant_floats_are_quantized_once() -> !w {
  %0 = stablehlo.constant dense<[[1.0, 99.0, 0x7FC00000], [-0.625, -99.0, 0.375]]> : tensor<2x3xf32>
  %1 = stablehlo.uniform_quantize %0 : (tensor<2x3xf32>) -> !w
  return %1 : !w
}

!image = tensor<1x4x2x!quant.uniform<i8:f32, 1.0:-7>>
!kernel = tensor<3x2x3x!quant.uniform<i8:f32, 1.0>>
!features = tensor<1x4x3x!quant.uniform<i32:f32, 1.0>>

// CHECK-LABEL: @padding_holds_the_zero_point
// CHECK: %[[ZERO:.*]] = stablehlo.constant dense<-7> : tensor<i8>
// CHECK: stablehlo.pad %arg0, %[[ZERO]]
// CHECK: stablehlo.convolution{{.*}} window = {}
// CHECK-NOT: stablehlo.convolution
func.func @padding_holds_the_zero_point(%x: !image, %w: !kernel) -> !features {
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {pad = [[1, 1]]}
      {feature_group_count = 1, batch_group_count = 1} : (!image, !kernel) -> !features
  return %0 : !features
}
