// Each step runs alone, on the text of the one before.
// RUN: terrazzo opt %s --convert-stablehlo-to-tile -o %t.fused
// RUN: FileCheck %s --check-prefix=FUSED < %t.fused
// RUN: terrazzo opt %t.fused --simplify-spaces --split-reductions --form-kernels --insert-copies --choose-schedules -o %t.tiled
// RUN: FileCheck %s --check-prefix=TILED < %t.tiled
// RUN: terrazzo opt %t.tiled --convert-tile-to-loops | FileCheck %s --check-prefix=LOOPS

// The transpose and the reshape are an index map, and the negation is inside the sum.
// FUSED: tile.reduce [512] over [256]
// FUSED-NEXT: tile.load %arg0[d1 floordiv 64 * 32768 + d0 * 64 + d1 mod 64]
// FUSED-NEXT: arith.negf
// FUSED: tile.map [512]

// The reduced dimension is split to suit the map, and the stages share a kernel.
// TILED: tile.launch @kernel0(%arg0)
// TILED-NEXT: tile.launch @kernel1(%arg0)
// TILED: tile.kernel @kernel0({{.*}} grid [512] tile [16]
// TILED-NEXT: tile.reduce [512] over [4, 64] attributes {schedule = #tile.horizontal<lanes = 16, vectors = 4>}
// TILED-NEXT: tile.load %{{.*}}[d1 * 32768 + d0 * 64 + d2]
// TILED: tile.map [512]
// TILED: tile.kernel @kernel1

// LOOPS: func.func @main({{.*}}: memref<0xi8>)
// LOOPS: gpu.func @kernel0
// LOOPS-NEXT: memref.alloca() : memref<16xf32>
// LOOPS: vector.load {{.*}} vector<16xf32>
module attributes {terrazzo.target = {kind = "cpu", workers = 2, vector_bytes = 64, registers = 32, local_bytes = 1048576}} {
  func.func @main(%x: tensor<4x512x64xf32>) -> (tensor<512xf32>, tensor<4x512x64xf32>) {
    %0 = stablehlo.transpose %x, dims = [1, 0, 2] : (tensor<4x512x64xf32>) -> tensor<512x4x64xf32>
    %1 = stablehlo.reshape %0 : (tensor<512x4x64xf32>) -> tensor<512x256xf32>
    %2 = stablehlo.negate %1 : tensor<512x256xf32>
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %3 = stablehlo.reduce(%2 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<512x256xf32>, tensor<f32>) -> tensor<512xf32>
    %4 = stablehlo.abs %3 : tensor<512xf32>
    return %4, %x : tensor<512xf32>, tensor<4x512x64xf32>
  }
}
