module @jit_f attributes {gpu.container_module, mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32, terrazzo.target = {features = ["+avx", "+avx2", "+bmi", "+bmi2", "+cmov", "+cx16", "+cx8", "+f16c", "+fma", "+fxsr", "+lzcnt", "+mmx", "+movbe", "+popcnt", "+sahf", "+sse", "+sse2", "+sse3", "+sse4.1", "+sse4.2", "+ssse3", "+xsave"], kind = "cpu", local_bytes = 524288 : i64, model = "x86-64-v3", registers = 16 : i64, shares_loads = false, subgroup = 1 : i64, threads = 1 : i64, triple = "x86_64-unknown-linux-gnu", vector_bytes = 32 : i64, workers = 8 : i64}} {
  func.func @main(%arg0: memref<96xf32>, %arg1: memref<240xf32>, %arg2: memref<8xi32>, %arg3: memref<160xf32>, %arg4: memref<5xf32>, %arg5: memref<1440xi8>) attributes {terrazzo.signature = (tensor<8x12xf32>, tensor<12x20xf32>, tensor<8xi32>) -> (tensor<8x20xf32>, tensor<5xf32>)} {
    %0 = arith.constant 1 : index
    %1 = arith.constant 0 : index
    %2 = memref.view %arg5[%1][] : memref<1440xi8> to memref<1xi32>
    %3 = arith.constant 64 : index
    %4 = memref.view %arg5[%3][] : memref<1440xi8> to memref<160xf32>
    %5 = arith.constant 704 : index
    %6 = memref.view %arg5[%5][] : memref<1440xi8> to memref<1xi8>
    %7 = arith.constant 768 : index
    %8 = memref.view %arg5[%7][] : memref<1440xi8> to memref<1xi8>
    %9 = memref.view %arg5[%5][] : memref<1440xi8> to memref<1xi32>
    %10 = memref.view %arg5[%7][] : memref<1440xi8> to memref<160xf32>
    %11 = arith.constant 1408 : index
    %12 = memref.view %arg5[%11][] : memref<1440xi8> to memref<8xf32>
    gpu.launch_func @kernels::@kernel0 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%arg4 : memref<5xf32>)
    gpu.launch_func @kernels::@kernel1 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%2 : memref<1xi32>)
    gpu.launch_func @kernels::@kernel2 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%arg0 : memref<96xf32>, %arg1 : memref<240xf32>, %4 : memref<160xf32>)
    gpu.launch_func @kernels::@kernel9 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%4 : memref<160xf32>, %arg3 : memref<160xf32>)
    scf.while : () -> () {
      gpu.launch_func @kernels::@kernel3 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%2 : memref<1xi32>, %6 : memref<1xi8>)
      %13 = memref.load %6[%1] : memref<1xi8>
      %14 = arith.trunci %13 : i8 to i1
      scf.condition(%14)
    } do {
      gpu.launch_func @kernels::@kernel4 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%arg3 : memref<160xf32>, %2 : memref<1xi32>, %8 : memref<1xi8>, %9 : memref<1xi32>)
      %15 = memref.load %8[%1] : memref<1xi8>
      %16 = arith.trunci %15 : i8 to i1
      scf.if %16 {
        gpu.launch_func @kernels::@kernel7 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%arg3 : memref<160xf32>, %4 : memref<160xf32>, %10 : memref<160xf32>)
      } else {
        gpu.launch_func @kernels::@kernel8 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%arg3 : memref<160xf32>, %10 : memref<160xf32>)
      }
      gpu.launch_func @kernels::@kernel5 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%10 : memref<160xf32>, %12 : memref<8xf32>)
      gpu.launch_func @kernels::@kernel6 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%arg4 : memref<5xf32>, %arg2 : memref<8xi32>, %12 : memref<8xf32>)
      gpu.launch_func @kernels::@kernel10 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%9 : memref<1xi32>, %2 : memref<1xi32>)
      gpu.launch_func @kernels::@kernel9 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%10 : memref<160xf32>, %arg3 : memref<160xf32>)
      scf.yield
    }
    return
  }
  gpu.module @kernels {
    gpu.func @kernel0(%arg0: memref<5xf32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
      %0 = arith.constant 0 : index
      %1 = arith.constant 2 : index
      %2 = arith.constant 1 : index
      %3 = arith.constant 4 : index
      %4 = arith.constant 0.000000e+00 : f32
      %5 = arith.constant dense<0.000000e+00> : vector<4xf32>
      scf.for %arg1 = %0 to %1 step %2 {
        %6 = arith.muli %arg1, %3 : index
        %7 = arith.minui %6, %2 : index
        vector.store %5, %arg0[%7] : memref<5xf32>, vector<4xf32>
      }
      gpu.return
    }
    gpu.func @kernel1(%arg0: memref<1xi32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
      %0 = arith.constant 0 : i32
      %1 = arith.constant 0 : index
      memref.store %0, %arg0[%1] : memref<1xi32>
      gpu.return
    }
    gpu.func @kernel2(%arg0: memref<96xf32>, %arg1: memref<240xf32>, %arg2: memref<160xf32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
      %0 = arith.constant 0 : index
      %1 = arith.constant 3 : index
      %2 = arith.constant 1 : index
      %3 = arith.constant 8 : index
      %4 = arith.constant 12 : index
      %5 = arith.constant 0.000000e+00 : f32
      %6 = arith.constant dense<0.000000e+00> : vector<8xf32>
      %7 = arith.constant 20 : index
      %8 = arith.constant 24 : index
      %9 = arith.constant 36 : index
      %10 = arith.constant 48 : index
      %11 = arith.constant 60 : index
      %12 = arith.constant 72 : index
      %13 = arith.constant 84 : index
      %14 = arith.constant 40 : index
      %15 = arith.constant 80 : index
      %16 = arith.constant 100 : index
      %17 = arith.constant 120 : index
      %18 = arith.constant 140 : index
      scf.for %arg3 = %0 to %1 step %2 {
        %19 = arith.muli %arg3, %3 : index
        %20 = arith.minui %19, %4 : index
        %21:8 = scf.for %arg4 = %0 to %4 step %2 iter_args(%arg5 = %6, %arg6 = %6, %arg7 = %6, %arg8 = %6, %arg9 = %6, %arg10 = %6, %arg11 = %6, %arg12 = %6) -> (vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>) {
          %22 = arith.muli %arg4, %7 : index
          %23 = arith.addi %20, %22 : index
          %24 = vector.load %arg1[%23] : memref<240xf32>, vector<8xf32>
          %25 = memref.load %arg0[%arg4] : memref<96xf32>
          %26 = vector.broadcast %25 : f32 to vector<8xf32>
          %27 = math.fma %26, %24, %arg5 : vector<8xf32>
          %28 = arith.addi %arg4, %4 : index
          %29 = memref.load %arg0[%28] : memref<96xf32>
          %30 = vector.broadcast %29 : f32 to vector<8xf32>
          %31 = math.fma %30, %24, %arg6 : vector<8xf32>
          %32 = arith.addi %arg4, %8 : index
          %33 = memref.load %arg0[%32] : memref<96xf32>
          %34 = vector.broadcast %33 : f32 to vector<8xf32>
          %35 = math.fma %34, %24, %arg7 : vector<8xf32>
          %36 = arith.addi %arg4, %9 : index
          %37 = memref.load %arg0[%36] : memref<96xf32>
          %38 = vector.broadcast %37 : f32 to vector<8xf32>
          %39 = math.fma %38, %24, %arg8 : vector<8xf32>
          %40 = arith.addi %arg4, %10 : index
          %41 = memref.load %arg0[%40] : memref<96xf32>
          %42 = vector.broadcast %41 : f32 to vector<8xf32>
          %43 = math.fma %42, %24, %arg9 : vector<8xf32>
          %44 = arith.addi %arg4, %11 : index
          %45 = memref.load %arg0[%44] : memref<96xf32>
          %46 = vector.broadcast %45 : f32 to vector<8xf32>
          %47 = math.fma %46, %24, %arg10 : vector<8xf32>
          %48 = arith.addi %arg4, %12 : index
          %49 = memref.load %arg0[%48] : memref<96xf32>
          %50 = vector.broadcast %49 : f32 to vector<8xf32>
          %51 = math.fma %50, %24, %arg11 : vector<8xf32>
          %52 = arith.addi %arg4, %13 : index
          %53 = memref.load %arg0[%52] : memref<96xf32>
          %54 = vector.broadcast %53 : f32 to vector<8xf32>
          %55 = math.fma %54, %24, %arg12 : vector<8xf32>
          scf.yield %27, %31, %35, %39, %43, %47, %51, %55 : vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>, vector<8xf32>
        }
        vector.store %21#0, %arg2[%20] : memref<160xf32>, vector<8xf32>
        %56 = arith.addi %20, %7 : index
        vector.store %21#1, %arg2[%56] : memref<160xf32>, vector<8xf32>
        %57 = arith.addi %20, %14 : index
        vector.store %21#2, %arg2[%57] : memref<160xf32>, vector<8xf32>
        %58 = arith.addi %20, %11 : index
        vector.store %21#3, %arg2[%58] : memref<160xf32>, vector<8xf32>
        %59 = arith.addi %20, %15 : index
        vector.store %21#4, %arg2[%59] : memref<160xf32>, vector<8xf32>
        %60 = arith.addi %20, %16 : index
        vector.store %21#5, %arg2[%60] : memref<160xf32>, vector<8xf32>
        %61 = arith.addi %20, %17 : index
        vector.store %21#6, %arg2[%61] : memref<160xf32>, vector<8xf32>
        %62 = arith.addi %20, %18 : index
        vector.store %21#7, %arg2[%62] : memref<160xf32>, vector<8xf32>
      }
      gpu.return
    }
    gpu.func @kernel3(%arg0: memref<1xi32>, %arg1: memref<1xi8>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
      %0 = arith.constant 0 : index
      %1 = memref.load %arg0[%0] : memref<1xi32>
      %2 = arith.constant 3 : i32
      %3 = arith.cmpi slt, %1, %2 : i32
      %4 = arith.extui %3 : i1 to i8
      memref.store %4, %arg1[%0] : memref<1xi8>
      gpu.return
    }
    gpu.func @kernel4(%arg0: memref<160xf32>, %arg1: memref<1xi32>, %arg2: memref<1xi8>, %arg3: memref<1xi32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
      %0 = arith.constant 0 : index
      %1 = memref.load %arg0[%0] : memref<160xf32>
      %2 = arith.constant 0.000000e+00 : f32
      %3 = arith.cmpf ogt, %1, %2 : f32
      %4 = arith.extui %3 : i1 to i32
      %5 = arith.constant 1 : i32
      %6 = arith.cmpi ult, %4, %5 : i32
      %7 = arith.extui %6 : i1 to i8
      memref.store %7, %arg2[%0] : memref<1xi8>
      %8 = memref.load %arg1[%0] : memref<1xi32>
      %9 = arith.addi %8, %5 : i32
      memref.store %9, %arg3[%0] : memref<1xi32>
      gpu.return
    }
    gpu.func @kernel5(%arg0: memref<160xf32>, %arg1: memref<8xf32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
      %0 = arith.constant 0 : index
      %1 = arith.constant 8 : index
      %2 = arith.constant 1 : index
      %3 = arith.constant -0.000000e+00 : f32
      %4 = arith.constant dense<-0.000000e+00> : vector<8xf32>
      %5 = arith.constant 2 : index
      %6 = arith.constant 16 : index
      %7 = arith.constant 4 : index
      %8 = arith.constant 20 : index
      %9 = arith.constant -16 : index
      %10 = arith.constant dense<[0, 1, 2, 3, 4, 5, 6, 7]> : vector<8xi32>
      %11 = arith.constant 20 : i32
      %12 = arith.constant dense<20> : vector<8xi32>
      %13 = arith.constant 0.000000e+00 : f32
      scf.for %arg2 = %0 to %1 step %2 {
        %14 = arith.muli %arg2, %8 : index
        %15:2 = scf.for %arg3 = %0 to %5 step %2 iter_args(%arg4 = %4, %arg5 = %4) -> (vector<8xf32>, vector<8xf32>) {
          %16 = arith.muli %arg3, %6 : index
          %17 = arith.minui %16, %7 : index
          %18 = arith.addi %14, %17 : index
          %19 = vector.load %arg0[%18] : memref<160xf32>, vector<8xf32>
          %20 = arith.addf %arg4, %19 : vector<8xf32>
          %21 = arith.muli %arg3, %9 : index
          %22 = arith.addi %17, %21 : index
          %23 = arith.index_cast %22 : index to i32
          %24 = vector.broadcast %23 : i32 to vector<8xi32>
          %25 = arith.addi %10, %24 : vector<8xi32>
          %26 = arith.cmpi ult, %25, %12 : vector<8xi32>
          %27 = arith.select %26, %20, %arg4 : vector<8xi1>, vector<8xf32>
          %28 = arith.addi %18, %1 : index
          %29 = vector.load %arg0[%28] : memref<160xf32>, vector<8xf32>
          %30 = arith.addf %arg5, %29 : vector<8xf32>
          %31 = arith.addi %22, %1 : index
          %32 = arith.index_cast %31 : index to i32
          %33 = vector.broadcast %32 : i32 to vector<8xi32>
          %34 = arith.addi %10, %33 : vector<8xi32>
          %35 = arith.cmpi ult, %34, %12 : vector<8xi32>
          %36 = arith.select %35, %30, %arg5 : vector<8xi1>, vector<8xf32>
          scf.yield %27, %36 : vector<8xf32>, vector<8xf32>
        }
        %37 = arith.addf %15#0, %15#1 : vector<8xf32>
        %38 = vector.shuffle %37, %37 [0, 1, 2, 3] : vector<8xf32>, vector<8xf32>
        %39 = vector.shuffle %37, %37 [4, 5, 6, 7] : vector<8xf32>, vector<8xf32>
        %40 = arith.addf %38, %39 : vector<4xf32>
        %41 = vector.shuffle %40, %40 [0, 1] : vector<4xf32>, vector<4xf32>
        %42 = vector.shuffle %40, %40 [2, 3] : vector<4xf32>, vector<4xf32>
        %43 = arith.addf %41, %42 : vector<2xf32>
        %44 = vector.extract %43[0] : f32 from vector<2xf32>
        %45 = vector.extract %43[1] : f32 from vector<2xf32>
        %46 = arith.addf %44, %45 : f32
        %47 = arith.addf %13, %46 : f32
        memref.store %47, %arg1[%arg2] : memref<8xf32>
      }
      gpu.return
    }
    gpu.func @kernel6(%arg0: memref<5xf32>, %arg1: memref<8xi32>, %arg2: memref<8xf32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
      %0 = arith.constant 0 : index
      %1 = arith.constant 8 : index
      %2 = arith.constant 1 : index
      %3 = arith.constant 0 : i32
      %4 = arith.constant 5 : i32
      %5 = arith.constant -1 : i32
      %6 = arith.constant -1 : index
      %7 = arith.constant 5 : index
      scf.for %arg3 = %0 to %1 step %2 {
        %8 = memref.load %arg1[%arg3] : memref<8xi32>
        %9 = arith.cmpi slt, %8, %3 : i32
        %10 = arith.addi %8, %4 : i32
        %11 = arith.select %9, %10, %8 : i32
        %12 = arith.minsi %11, %4 : i32
        %13 = arith.maxsi %12, %5 : i32
        %14 = arith.subi %13, %5 : i32
        %15 = arith.index_cast %14 : i32 to index
        %16 = arith.addi %15, %6 : index
        %17 = arith.cmpi ult, %16, %7 : index
        %18 = memref.load %arg2[%arg3] : memref<8xf32>
        scf.if %17 {
          %19 = memref.load %arg0[%16] : memref<5xf32>
          %20 = arith.addf %19, %18 : f32
          memref.store %20, %arg0[%16] : memref<5xf32>
        }
      }
      gpu.return
    }
    gpu.func @kernel7(%arg0: memref<160xf32>, %arg1: memref<160xf32>, %arg2: memref<160xf32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
      %0 = arith.constant 0 : index
      %1 = arith.constant 20 : index
      %2 = arith.constant 1 : index
      %3 = arith.constant 8 : index
      scf.for %arg3 = %0 to %1 step %2 {
        %4 = arith.muli %arg3, %3 : index
        %5 = vector.load %arg0[%4] : memref<160xf32>, vector<8xf32>
        %6 = vector.load %arg1[%4] : memref<160xf32>, vector<8xf32>
        %7 = arith.maximumf %5, %6 : vector<8xf32>
        vector.store %7, %arg2[%4] : memref<160xf32>, vector<8xf32>
      }
      gpu.return
    }
    gpu.func @kernel8(%arg0: memref<160xf32>, %arg1: memref<160xf32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
      %0 = arith.constant 0 : index
      %1 = arith.constant 20 : index
      %2 = arith.constant 1 : index
      %3 = arith.constant 8 : index
      %4 = arith.constant 1.000000e+00 : f32
      %5 = arith.constant dense<1.000000e+00> : vector<8xf32>
      scf.for %arg2 = %0 to %1 step %2 {
        %6 = arith.muli %arg2, %3 : index
        %7 = vector.load %arg0[%6] : memref<160xf32>, vector<8xf32>
        %8 = arith.subf %7, %5 : vector<8xf32>
        vector.store %8, %arg1[%6] : memref<160xf32>, vector<8xf32>
      }
      gpu.return
    }
    gpu.func @kernel9(%arg0: memref<160xf32>, %arg1: memref<160xf32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
      %0 = arith.constant 0 : index
      %1 = arith.constant 20 : index
      %2 = arith.constant 1 : index
      %3 = arith.constant 8 : index
      scf.for %arg2 = %0 to %1 step %2 {
        %4 = arith.muli %arg2, %3 : index
        %5 = vector.load %arg0[%4] : memref<160xf32>, vector<8xf32>
        vector.store %5, %arg1[%4] : memref<160xf32>, vector<8xf32>
      }
      gpu.return
    }
    gpu.func @kernel10(%arg0: memref<1xi32>, %arg1: memref<1xi32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
      %0 = arith.constant 0 : index
      %1 = memref.load %arg0[%0] : memref<1xi32>
      memref.store %1, %arg1[%0] : memref<1xi32>
      gpu.return
    }
  }
}
