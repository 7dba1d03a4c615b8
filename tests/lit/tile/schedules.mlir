// A stage keeps the schedule that it has, and gets one where it has none.
// RUN: terrazzo opt %s --choose-schedules -o %t
// RUN: FileCheck %s < %t
// RUN: terrazzo opt %t --convert-tile-to-loops | FileCheck %s --check-prefix=LOOPS

// CHECK: tile.kernel @product{{.*}} grid [64, 96] tile [
// CHECK-NEXT: {schedule = #tile.register_block<rows = 2, vectors = 1, lanes = 8>}
// CHECK: {schedule = #tile.vectorized<lanes = 16>}

// LOOPS: scf.for {{.*}} -> (vector<8xf32>, vector<8xf32>)
// LOOPS-COUNT-2: math.fma
// LOOPS-NOT: math.fma
// LOOPS: arith.negf {{.*}} vector<16xf32>
module attributes {terrazzo.target = {kind = "cpu", workers = 2, vector_bytes = 64, registers = 32, local_bytes = 1048576}} {
  func.func @main(%a: tensor<2048xf32>, %b: tensor<3072xf32>) -> tensor<6144xf32> {
    %0 = tile.launch @product(%a, %b) : (tensor<2048xf32>, tensor<3072xf32>) -> tensor<6144xf32>
    return %0 : tensor<6144xf32>
  }
  tile.kernel @product(%a: tensor<2048xf32>, %b: tensor<3072xf32>) -> tensor<6144xf32> grid [64, 96] {
    %0 = tile.reduce [64, 96] over [32] attributes {schedule = #tile.register_block<lanes = 8, rows = 2, vectors = 1>} {
      %x = tile.load %a[d0 * 32 + d2] : tensor<2048xf32>
      %y = tile.load %b[d2 * 96 + d1] : tensor<3072xf32>
      %term = arith.mulf %x, %y : f32
      tile.yield %term : f32
    } init {
      %zero = arith.constant 0.0 : f32
      tile.yield %zero : f32
    } combine {
    ^bb0(%old: f32, %new: f32):
      %sum = arith.addf %old, %new : f32
      tile.yield %sum : f32
    } : tensor<6144xf32>
    %1 = tile.map [64, 96] {
      %x = tile.load %0[d0 * 96 + d1] : tensor<6144xf32>
      %y = arith.negf %x : f32
      tile.yield %y : f32
    } : tensor<6144xf32>
    tile.return %1 : tensor<6144xf32>
  }
}
