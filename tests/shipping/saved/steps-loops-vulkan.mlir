module @jit_f attributes {gpu.container_module, mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32, terrazzo.target = {features = ["shaderInt8", "shaderInt16", "shaderInt64", "shaderFloat16", "shaderFloat64", "storageBuffer8BitAccess", "storageBuffer16BitAccess", "shaderSignedZeroInfNanPreserveFloat32", "shaderSignedZeroInfNanPreserveFloat64", "shaderRoundingModeRTEFloat32", "shaderRoundingModeRTEFloat64"], kind = "vulkan", local_bytes = 1024 : i64, model = "", registers = 96 : i64, shares_loads = false, subgroup = 1 : i64, threads = 1 : i64, triple = "", vector_bytes = 0 : i64, workers = 128 : i64}} {
  func.func @main(%arg0: memref<96xf32>, %arg1: memref<240xf32>, %arg2: memref<8xi32>, %arg3: memref<160xf32>, %arg4: memref<5xf32>, %arg5: memref<1440xi8>) attributes {terrazzo.signature = (tensor<8x12xf32>, tensor<12x20xf32>, tensor<8xi32>) -> (tensor<8x20xf32>, tensor<5xf32>)} {
    %0 = arith.constant 1 : index
    %1 = arith.constant 0 : index
    %2 = memref.view %arg5[%1][] : memref<1440xi8> to memref<1xi32>
    %3 = arith.constant 2 : index
    %4 = arith.constant 64 : index
    %5 = memref.view %arg5[%4][] : memref<1440xi8> to memref<160xf32>
    %6 = arith.constant 3 : index
    %7 = arith.constant 8 : index
    %8 = arith.constant 704 : index
    %9 = memref.view %arg5[%8][] : memref<1440xi8> to memref<1xi8>
    %10 = arith.constant 768 : index
    %11 = memref.view %arg5[%10][] : memref<1440xi8> to memref<1xi8>
    %12 = memref.view %arg5[%8][] : memref<1440xi8> to memref<1xi32>
    %13 = memref.view %arg5[%10][] : memref<1440xi8> to memref<160xf32>
    %14 = arith.constant 1408 : index
    %15 = memref.view %arg5[%14][] : memref<1440xi8> to memref<8xf32>
    gpu.launch_func @kernels::@kernel0 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%arg4 : memref<5xf32>)
    gpu.launch_func @kernels::@kernel1 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%2 : memref<1xi32>)
    gpu.launch_func @kernels::@kernel2 blocks in (%0, %0, %0) threads in (%3, %0, %0) args(%arg0 : memref<96xf32>, %arg1 : memref<240xf32>, %5 : memref<160xf32>)
    gpu.launch_func @kernels::@kernel9 blocks in (%6, %0, %0) threads in (%7, %0, %0) args(%5 : memref<160xf32>, %arg3 : memref<160xf32>)
    scf.while : () -> () {
      gpu.launch_func @kernels::@kernel3 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%2 : memref<1xi32>, %9 : memref<1xi8>)
      %16 = memref.load %9[%1] : memref<1xi8>
      %17 = arith.trunci %16 : i8 to i1
      scf.condition(%17)
    } do {
      gpu.launch_func @kernels::@kernel4 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%arg3 : memref<160xf32>, %2 : memref<1xi32>, %11 : memref<1xi8>, %12 : memref<1xi32>)
      %18 = memref.load %11[%1] : memref<1xi8>
      %19 = arith.trunci %18 : i8 to i1
      scf.if %19 {
        gpu.launch_func @kernels::@kernel7 blocks in (%6, %0, %0) threads in (%7, %0, %0) args(%arg3 : memref<160xf32>, %5 : memref<160xf32>, %13 : memref<160xf32>)
      } else {
        gpu.launch_func @kernels::@kernel8 blocks in (%6, %0, %0) threads in (%7, %0, %0) args(%arg3 : memref<160xf32>, %13 : memref<160xf32>)
      }
      gpu.launch_func @kernels::@kernel5 blocks in (%0, %0, %0) threads in (%7, %0, %0) args(%13 : memref<160xf32>, %15 : memref<8xf32>)
      gpu.launch_func @kernels::@kernel6 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%arg4 : memref<5xf32>, %arg2 : memref<8xi32>, %15 : memref<8xf32>)
      gpu.launch_func @kernels::@kernel10 blocks in (%0, %0, %0) threads in (%0, %0, %0) args(%12 : memref<1xi32>, %2 : memref<1xi32>)
      gpu.launch_func @kernels::@kernel9 blocks in (%6, %0, %0) threads in (%7, %0, %0) args(%13 : memref<160xf32>, %arg3 : memref<160xf32>)
      scf.yield
    }
    return
  }
  gpu.module @kernels {
    gpu.func @kernel0(%arg0: memref<5xf32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
      %0 = arith.constant 0 : index
      %1 = arith.constant 5 : index
      %2 = arith.constant 1 : index
      %3 = arith.constant 0.000000e+00 : f32
      scf.for %arg1 = %0 to %1 step %2 {
        memref.store %3, %arg0[%arg1] : memref<5xf32>
      }
      gpu.return
    }
    gpu.func @kernel1(%arg0: memref<1xi32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
      %0 = arith.constant 0 : i32
      %1 = arith.constant 0 : index
      memref.store %0, %arg0[%1] : memref<1xi32>
      gpu.return
    }
    gpu.func @kernel2(%arg0: memref<96xf32>, %arg1: memref<240xf32>, %arg2: memref<160xf32>) kernel attributes {known_block_size = array<i32: 2, 1, 1>} {
      %0 = gpu.thread_id x
      %1 = arith.constant 0.000000e+00 : f32
      %2 = arith.constant 0 : index
      %3 = arith.constant 12 : index
      %4 = arith.constant 1 : index
      %5 = arith.constant 20 : index
      %6 = arith.constant 10 : index
      %7 = arith.muli %0, %6 : index
      %8 = arith.constant 2 : index
      %9 = arith.constant 3 : index
      %10 = arith.constant 4 : index
      %11 = arith.constant 5 : index
      %12 = arith.constant 6 : index
      %13 = arith.constant 7 : index
      %14 = arith.constant 8 : index
      %15 = arith.constant 9 : index
      %16 = arith.constant 24 : index
      %17 = arith.constant 36 : index
      %18 = arith.constant 48 : index
      %19 = arith.constant 60 : index
      %20 = arith.constant 72 : index
      %21 = arith.constant 84 : index
      %22:80 = scf.for %arg3 = %2 to %3 step %4 iter_args(%arg4 = %1, %arg5 = %1, %arg6 = %1, %arg7 = %1, %arg8 = %1, %arg9 = %1, %arg10 = %1, %arg11 = %1, %arg12 = %1, %arg13 = %1, %arg14 = %1, %arg15 = %1, %arg16 = %1, %arg17 = %1, %arg18 = %1, %arg19 = %1, %arg20 = %1, %arg21 = %1, %arg22 = %1, %arg23 = %1, %arg24 = %1, %arg25 = %1, %arg26 = %1, %arg27 = %1, %arg28 = %1, %arg29 = %1, %arg30 = %1, %arg31 = %1, %arg32 = %1, %arg33 = %1, %arg34 = %1, %arg35 = %1, %arg36 = %1, %arg37 = %1, %arg38 = %1, %arg39 = %1, %arg40 = %1, %arg41 = %1, %arg42 = %1, %arg43 = %1, %arg44 = %1, %arg45 = %1, %arg46 = %1, %arg47 = %1, %arg48 = %1, %arg49 = %1, %arg50 = %1, %arg51 = %1, %arg52 = %1, %arg53 = %1, %arg54 = %1, %arg55 = %1, %arg56 = %1, %arg57 = %1, %arg58 = %1, %arg59 = %1, %arg60 = %1, %arg61 = %1, %arg62 = %1, %arg63 = %1, %arg64 = %1, %arg65 = %1, %arg66 = %1, %arg67 = %1, %arg68 = %1, %arg69 = %1, %arg70 = %1, %arg71 = %1, %arg72 = %1, %arg73 = %1, %arg74 = %1, %arg75 = %1, %arg76 = %1, %arg77 = %1, %arg78 = %1, %arg79 = %1, %arg80 = %1, %arg81 = %1, %arg82 = %1, %arg83 = %1) -> (f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32) {
        %23 = arith.muli %arg3, %5 : index
        %24 = arith.addi %7, %23 : index
        %25 = memref.load %arg1[%24] : memref<240xf32>
        %26 = arith.addi %24, %4 : index
        %27 = memref.load %arg1[%26] : memref<240xf32>
        %28 = arith.addi %24, %8 : index
        %29 = memref.load %arg1[%28] : memref<240xf32>
        %30 = arith.addi %24, %9 : index
        %31 = memref.load %arg1[%30] : memref<240xf32>
        %32 = arith.addi %24, %10 : index
        %33 = memref.load %arg1[%32] : memref<240xf32>
        %34 = arith.addi %24, %11 : index
        %35 = memref.load %arg1[%34] : memref<240xf32>
        %36 = arith.addi %24, %12 : index
        %37 = memref.load %arg1[%36] : memref<240xf32>
        %38 = arith.addi %24, %13 : index
        %39 = memref.load %arg1[%38] : memref<240xf32>
        %40 = arith.addi %24, %14 : index
        %41 = memref.load %arg1[%40] : memref<240xf32>
        %42 = arith.addi %24, %15 : index
        %43 = memref.load %arg1[%42] : memref<240xf32>
        %44 = memref.load %arg0[%arg3] : memref<96xf32>
        %45 = math.fma %44, %25, %arg4 : f32
        %46 = math.fma %44, %27, %arg5 : f32
        %47 = math.fma %44, %29, %arg6 : f32
        %48 = math.fma %44, %31, %arg7 : f32
        %49 = math.fma %44, %33, %arg8 : f32
        %50 = math.fma %44, %35, %arg9 : f32
        %51 = math.fma %44, %37, %arg10 : f32
        %52 = math.fma %44, %39, %arg11 : f32
        %53 = math.fma %44, %41, %arg12 : f32
        %54 = math.fma %44, %43, %arg13 : f32
        %55 = arith.addi %arg3, %3 : index
        %56 = memref.load %arg0[%55] : memref<96xf32>
        %57 = math.fma %56, %25, %arg14 : f32
        %58 = math.fma %56, %27, %arg15 : f32
        %59 = math.fma %56, %29, %arg16 : f32
        %60 = math.fma %56, %31, %arg17 : f32
        %61 = math.fma %56, %33, %arg18 : f32
        %62 = math.fma %56, %35, %arg19 : f32
        %63 = math.fma %56, %37, %arg20 : f32
        %64 = math.fma %56, %39, %arg21 : f32
        %65 = math.fma %56, %41, %arg22 : f32
        %66 = math.fma %56, %43, %arg23 : f32
        %67 = arith.addi %arg3, %16 : index
        %68 = memref.load %arg0[%67] : memref<96xf32>
        %69 = math.fma %68, %25, %arg24 : f32
        %70 = math.fma %68, %27, %arg25 : f32
        %71 = math.fma %68, %29, %arg26 : f32
        %72 = math.fma %68, %31, %arg27 : f32
        %73 = math.fma %68, %33, %arg28 : f32
        %74 = math.fma %68, %35, %arg29 : f32
        %75 = math.fma %68, %37, %arg30 : f32
        %76 = math.fma %68, %39, %arg31 : f32
        %77 = math.fma %68, %41, %arg32 : f32
        %78 = math.fma %68, %43, %arg33 : f32
        %79 = arith.addi %arg3, %17 : index
        %80 = memref.load %arg0[%79] : memref<96xf32>
        %81 = math.fma %80, %25, %arg34 : f32
        %82 = math.fma %80, %27, %arg35 : f32
        %83 = math.fma %80, %29, %arg36 : f32
        %84 = math.fma %80, %31, %arg37 : f32
        %85 = math.fma %80, %33, %arg38 : f32
        %86 = math.fma %80, %35, %arg39 : f32
        %87 = math.fma %80, %37, %arg40 : f32
        %88 = math.fma %80, %39, %arg41 : f32
        %89 = math.fma %80, %41, %arg42 : f32
        %90 = math.fma %80, %43, %arg43 : f32
        %91 = arith.addi %arg3, %18 : index
        %92 = memref.load %arg0[%91] : memref<96xf32>
        %93 = math.fma %92, %25, %arg44 : f32
        %94 = math.fma %92, %27, %arg45 : f32
        %95 = math.fma %92, %29, %arg46 : f32
        %96 = math.fma %92, %31, %arg47 : f32
        %97 = math.fma %92, %33, %arg48 : f32
        %98 = math.fma %92, %35, %arg49 : f32
        %99 = math.fma %92, %37, %arg50 : f32
        %100 = math.fma %92, %39, %arg51 : f32
        %101 = math.fma %92, %41, %arg52 : f32
        %102 = math.fma %92, %43, %arg53 : f32
        %103 = arith.addi %arg3, %19 : index
        %104 = memref.load %arg0[%103] : memref<96xf32>
        %105 = math.fma %104, %25, %arg54 : f32
        %106 = math.fma %104, %27, %arg55 : f32
        %107 = math.fma %104, %29, %arg56 : f32
        %108 = math.fma %104, %31, %arg57 : f32
        %109 = math.fma %104, %33, %arg58 : f32
        %110 = math.fma %104, %35, %arg59 : f32
        %111 = math.fma %104, %37, %arg60 : f32
        %112 = math.fma %104, %39, %arg61 : f32
        %113 = math.fma %104, %41, %arg62 : f32
        %114 = math.fma %104, %43, %arg63 : f32
        %115 = arith.addi %arg3, %20 : index
        %116 = memref.load %arg0[%115] : memref<96xf32>
        %117 = math.fma %116, %25, %arg64 : f32
        %118 = math.fma %116, %27, %arg65 : f32
        %119 = math.fma %116, %29, %arg66 : f32
        %120 = math.fma %116, %31, %arg67 : f32
        %121 = math.fma %116, %33, %arg68 : f32
        %122 = math.fma %116, %35, %arg69 : f32
        %123 = math.fma %116, %37, %arg70 : f32
        %124 = math.fma %116, %39, %arg71 : f32
        %125 = math.fma %116, %41, %arg72 : f32
        %126 = math.fma %116, %43, %arg73 : f32
        %127 = arith.addi %arg3, %21 : index
        %128 = memref.load %arg0[%127] : memref<96xf32>
        %129 = math.fma %128, %25, %arg74 : f32
        %130 = math.fma %128, %27, %arg75 : f32
        %131 = math.fma %128, %29, %arg76 : f32
        %132 = math.fma %128, %31, %arg77 : f32
        %133 = math.fma %128, %33, %arg78 : f32
        %134 = math.fma %128, %35, %arg79 : f32
        %135 = math.fma %128, %37, %arg80 : f32
        %136 = math.fma %128, %39, %arg81 : f32
        %137 = math.fma %128, %41, %arg82 : f32
        %138 = math.fma %128, %43, %arg83 : f32
        scf.yield %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %129, %130, %131, %132, %133, %134, %135, %136, %137, %138 : f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32, f32
      }
      memref.store %22#0, %arg2[%7] : memref<160xf32>
      %139 = arith.addi %7, %4 : index
      memref.store %22#1, %arg2[%139] : memref<160xf32>
      %140 = arith.addi %7, %8 : index
      memref.store %22#2, %arg2[%140] : memref<160xf32>
      %141 = arith.addi %7, %9 : index
      memref.store %22#3, %arg2[%141] : memref<160xf32>
      %142 = arith.addi %7, %10 : index
      memref.store %22#4, %arg2[%142] : memref<160xf32>
      %143 = arith.addi %7, %11 : index
      memref.store %22#5, %arg2[%143] : memref<160xf32>
      %144 = arith.addi %7, %12 : index
      memref.store %22#6, %arg2[%144] : memref<160xf32>
      %145 = arith.addi %7, %13 : index
      memref.store %22#7, %arg2[%145] : memref<160xf32>
      %146 = arith.addi %7, %14 : index
      memref.store %22#8, %arg2[%146] : memref<160xf32>
      %147 = arith.addi %7, %15 : index
      memref.store %22#9, %arg2[%147] : memref<160xf32>
      %148 = arith.addi %7, %5 : index
      memref.store %22#10, %arg2[%148] : memref<160xf32>
      %149 = arith.constant 21 : index
      %150 = arith.addi %7, %149 : index
      memref.store %22#11, %arg2[%150] : memref<160xf32>
      %151 = arith.constant 22 : index
      %152 = arith.addi %7, %151 : index
      memref.store %22#12, %arg2[%152] : memref<160xf32>
      %153 = arith.constant 23 : index
      %154 = arith.addi %7, %153 : index
      memref.store %22#13, %arg2[%154] : memref<160xf32>
      %155 = arith.addi %7, %16 : index
      memref.store %22#14, %arg2[%155] : memref<160xf32>
      %156 = arith.constant 25 : index
      %157 = arith.addi %7, %156 : index
      memref.store %22#15, %arg2[%157] : memref<160xf32>
      %158 = arith.constant 26 : index
      %159 = arith.addi %7, %158 : index
      memref.store %22#16, %arg2[%159] : memref<160xf32>
      %160 = arith.constant 27 : index
      %161 = arith.addi %7, %160 : index
      memref.store %22#17, %arg2[%161] : memref<160xf32>
      %162 = arith.constant 28 : index
      %163 = arith.addi %7, %162 : index
      memref.store %22#18, %arg2[%163] : memref<160xf32>
      %164 = arith.constant 29 : index
      %165 = arith.addi %7, %164 : index
      memref.store %22#19, %arg2[%165] : memref<160xf32>
      %166 = arith.constant 40 : index
      %167 = arith.addi %7, %166 : index
      memref.store %22#20, %arg2[%167] : memref<160xf32>
      %168 = arith.constant 41 : index
      %169 = arith.addi %7, %168 : index
      memref.store %22#21, %arg2[%169] : memref<160xf32>
      %170 = arith.constant 42 : index
      %171 = arith.addi %7, %170 : index
      memref.store %22#22, %arg2[%171] : memref<160xf32>
      %172 = arith.constant 43 : index
      %173 = arith.addi %7, %172 : index
      memref.store %22#23, %arg2[%173] : memref<160xf32>
      %174 = arith.constant 44 : index
      %175 = arith.addi %7, %174 : index
      memref.store %22#24, %arg2[%175] : memref<160xf32>
      %176 = arith.constant 45 : index
      %177 = arith.addi %7, %176 : index
      memref.store %22#25, %arg2[%177] : memref<160xf32>
      %178 = arith.constant 46 : index
      %179 = arith.addi %7, %178 : index
      memref.store %22#26, %arg2[%179] : memref<160xf32>
      %180 = arith.constant 47 : index
      %181 = arith.addi %7, %180 : index
      memref.store %22#27, %arg2[%181] : memref<160xf32>
      %182 = arith.addi %7, %18 : index
      memref.store %22#28, %arg2[%182] : memref<160xf32>
      %183 = arith.constant 49 : index
      %184 = arith.addi %7, %183 : index
      memref.store %22#29, %arg2[%184] : memref<160xf32>
      %185 = arith.addi %7, %19 : index
      memref.store %22#30, %arg2[%185] : memref<160xf32>
      %186 = arith.constant 61 : index
      %187 = arith.addi %7, %186 : index
      memref.store %22#31, %arg2[%187] : memref<160xf32>
      %188 = arith.constant 62 : index
      %189 = arith.addi %7, %188 : index
      memref.store %22#32, %arg2[%189] : memref<160xf32>
      %190 = arith.constant 63 : index
      %191 = arith.addi %7, %190 : index
      memref.store %22#33, %arg2[%191] : memref<160xf32>
      %192 = arith.constant 64 : index
      %193 = arith.addi %7, %192 : index
      memref.store %22#34, %arg2[%193] : memref<160xf32>
      %194 = arith.constant 65 : index
      %195 = arith.addi %7, %194 : index
      memref.store %22#35, %arg2[%195] : memref<160xf32>
      %196 = arith.constant 66 : index
      %197 = arith.addi %7, %196 : index
      memref.store %22#36, %arg2[%197] : memref<160xf32>
      %198 = arith.constant 67 : index
      %199 = arith.addi %7, %198 : index
      memref.store %22#37, %arg2[%199] : memref<160xf32>
      %200 = arith.constant 68 : index
      %201 = arith.addi %7, %200 : index
      memref.store %22#38, %arg2[%201] : memref<160xf32>
      %202 = arith.constant 69 : index
      %203 = arith.addi %7, %202 : index
      memref.store %22#39, %arg2[%203] : memref<160xf32>
      %204 = arith.constant 80 : index
      %205 = arith.addi %7, %204 : index
      memref.store %22#40, %arg2[%205] : memref<160xf32>
      %206 = arith.constant 81 : index
      %207 = arith.addi %7, %206 : index
      memref.store %22#41, %arg2[%207] : memref<160xf32>
      %208 = arith.constant 82 : index
      %209 = arith.addi %7, %208 : index
      memref.store %22#42, %arg2[%209] : memref<160xf32>
      %210 = arith.constant 83 : index
      %211 = arith.addi %7, %210 : index
      memref.store %22#43, %arg2[%211] : memref<160xf32>
      %212 = arith.addi %7, %21 : index
      memref.store %22#44, %arg2[%212] : memref<160xf32>
      %213 = arith.constant 85 : index
      %214 = arith.addi %7, %213 : index
      memref.store %22#45, %arg2[%214] : memref<160xf32>
      %215 = arith.constant 86 : index
      %216 = arith.addi %7, %215 : index
      memref.store %22#46, %arg2[%216] : memref<160xf32>
      %217 = arith.constant 87 : index
      %218 = arith.addi %7, %217 : index
      memref.store %22#47, %arg2[%218] : memref<160xf32>
      %219 = arith.constant 88 : index
      %220 = arith.addi %7, %219 : index
      memref.store %22#48, %arg2[%220] : memref<160xf32>
      %221 = arith.constant 89 : index
      %222 = arith.addi %7, %221 : index
      memref.store %22#49, %arg2[%222] : memref<160xf32>
      %223 = arith.constant 100 : index
      %224 = arith.addi %7, %223 : index
      memref.store %22#50, %arg2[%224] : memref<160xf32>
      %225 = arith.constant 101 : index
      %226 = arith.addi %7, %225 : index
      memref.store %22#51, %arg2[%226] : memref<160xf32>
      %227 = arith.constant 102 : index
      %228 = arith.addi %7, %227 : index
      memref.store %22#52, %arg2[%228] : memref<160xf32>
      %229 = arith.constant 103 : index
      %230 = arith.addi %7, %229 : index
      memref.store %22#53, %arg2[%230] : memref<160xf32>
      %231 = arith.constant 104 : index
      %232 = arith.addi %7, %231 : index
      memref.store %22#54, %arg2[%232] : memref<160xf32>
      %233 = arith.constant 105 : index
      %234 = arith.addi %7, %233 : index
      memref.store %22#55, %arg2[%234] : memref<160xf32>
      %235 = arith.constant 106 : index
      %236 = arith.addi %7, %235 : index
      memref.store %22#56, %arg2[%236] : memref<160xf32>
      %237 = arith.constant 107 : index
      %238 = arith.addi %7, %237 : index
      memref.store %22#57, %arg2[%238] : memref<160xf32>
      %239 = arith.constant 108 : index
      %240 = arith.addi %7, %239 : index
      memref.store %22#58, %arg2[%240] : memref<160xf32>
      %241 = arith.constant 109 : index
      %242 = arith.addi %7, %241 : index
      memref.store %22#59, %arg2[%242] : memref<160xf32>
      %243 = arith.constant 120 : index
      %244 = arith.addi %7, %243 : index
      memref.store %22#60, %arg2[%244] : memref<160xf32>
      %245 = arith.constant 121 : index
      %246 = arith.addi %7, %245 : index
      memref.store %22#61, %arg2[%246] : memref<160xf32>
      %247 = arith.constant 122 : index
      %248 = arith.addi %7, %247 : index
      memref.store %22#62, %arg2[%248] : memref<160xf32>
      %249 = arith.constant 123 : index
      %250 = arith.addi %7, %249 : index
      memref.store %22#63, %arg2[%250] : memref<160xf32>
      %251 = arith.constant 124 : index
      %252 = arith.addi %7, %251 : index
      memref.store %22#64, %arg2[%252] : memref<160xf32>
      %253 = arith.constant 125 : index
      %254 = arith.addi %7, %253 : index
      memref.store %22#65, %arg2[%254] : memref<160xf32>
      %255 = arith.constant 126 : index
      %256 = arith.addi %7, %255 : index
      memref.store %22#66, %arg2[%256] : memref<160xf32>
      %257 = arith.constant 127 : index
      %258 = arith.addi %7, %257 : index
      memref.store %22#67, %arg2[%258] : memref<160xf32>
      %259 = arith.constant 128 : index
      %260 = arith.addi %7, %259 : index
      memref.store %22#68, %arg2[%260] : memref<160xf32>
      %261 = arith.constant 129 : index
      %262 = arith.addi %7, %261 : index
      memref.store %22#69, %arg2[%262] : memref<160xf32>
      %263 = arith.constant 140 : index
      %264 = arith.addi %7, %263 : index
      memref.store %22#70, %arg2[%264] : memref<160xf32>
      %265 = arith.constant 141 : index
      %266 = arith.addi %7, %265 : index
      memref.store %22#71, %arg2[%266] : memref<160xf32>
      %267 = arith.constant 142 : index
      %268 = arith.addi %7, %267 : index
      memref.store %22#72, %arg2[%268] : memref<160xf32>
      %269 = arith.constant 143 : index
      %270 = arith.addi %7, %269 : index
      memref.store %22#73, %arg2[%270] : memref<160xf32>
      %271 = arith.constant 144 : index
      %272 = arith.addi %7, %271 : index
      memref.store %22#74, %arg2[%272] : memref<160xf32>
      %273 = arith.constant 145 : index
      %274 = arith.addi %7, %273 : index
      memref.store %22#75, %arg2[%274] : memref<160xf32>
      %275 = arith.constant 146 : index
      %276 = arith.addi %7, %275 : index
      memref.store %22#76, %arg2[%276] : memref<160xf32>
      %277 = arith.constant 147 : index
      %278 = arith.addi %7, %277 : index
      memref.store %22#77, %arg2[%278] : memref<160xf32>
      %279 = arith.constant 148 : index
      %280 = arith.addi %7, %279 : index
      memref.store %22#78, %arg2[%280] : memref<160xf32>
      %281 = arith.constant 149 : index
      %282 = arith.addi %7, %281 : index
      memref.store %22#79, %arg2[%282] : memref<160xf32>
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
    gpu.func @kernel5(%arg0: memref<160xf32>, %arg1: memref<8xf32>) kernel attributes {known_block_size = array<i32: 8, 1, 1>} {
      %0 = gpu.thread_id x
      %1 = arith.constant 0.000000e+00 : f32
      %2 = arith.constant 0 : index
      %3 = arith.constant 2 : index
      %4 = arith.constant 1 : index
      %5 = arith.constant 20 : index
      %6 = arith.muli %0, %5 : index
      %7 = arith.constant 8 : index
      %8 = arith.constant 3 : index
      %9 = arith.constant 4 : index
      %10 = arith.constant 5 : index
      %11 = arith.constant 6 : index
      %12 = arith.constant 7 : index
      %13 = scf.for %arg2 = %2 to %3 step %4 iter_args(%arg3 = %1) -> (f32) {
        %14 = arith.muli %arg2, %7 : index
        %15 = arith.addi %6, %14 : index
        %16 = memref.load %arg0[%15] : memref<160xf32>
        %17 = arith.addf %arg3, %16 : f32
        %18 = arith.addi %15, %4 : index
        %19 = memref.load %arg0[%18] : memref<160xf32>
        %20 = arith.addf %17, %19 : f32
        %21 = arith.addi %15, %3 : index
        %22 = memref.load %arg0[%21] : memref<160xf32>
        %23 = arith.addf %20, %22 : f32
        %24 = arith.addi %15, %8 : index
        %25 = memref.load %arg0[%24] : memref<160xf32>
        %26 = arith.addf %23, %25 : f32
        %27 = arith.addi %15, %9 : index
        %28 = memref.load %arg0[%27] : memref<160xf32>
        %29 = arith.addf %26, %28 : f32
        %30 = arith.addi %15, %10 : index
        %31 = memref.load %arg0[%30] : memref<160xf32>
        %32 = arith.addf %29, %31 : f32
        %33 = arith.addi %15, %11 : index
        %34 = memref.load %arg0[%33] : memref<160xf32>
        %35 = arith.addf %32, %34 : f32
        %36 = arith.addi %15, %12 : index
        %37 = memref.load %arg0[%36] : memref<160xf32>
        %38 = arith.addf %35, %37 : f32
        scf.yield %38 : f32
      }
      %39 = arith.constant 16 : index
      %40 = scf.for %arg4 = %2 to %9 step %4 iter_args(%arg5 = %13) -> (f32) {
        %41 = arith.addi %6, %arg4 : index
        %42 = arith.addi %41, %39 : index
        %43 = memref.load %arg0[%42] : memref<160xf32>
        %44 = arith.addf %arg5, %43 : f32
        scf.yield %44 : f32
      }
      memref.store %40, %arg1[%0] : memref<8xf32>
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
    gpu.func @kernel7(%arg0: memref<160xf32>, %arg1: memref<160xf32>, %arg2: memref<160xf32>) kernel attributes {known_block_size = array<i32: 8, 1, 1>} {
      %0 = gpu.block_id x
      %1 = gpu.thread_id x
      %2 = arith.constant 8 : index
      %3 = arith.muli %0, %2 : index
      %4 = arith.addi %3, %1 : index
      %5 = arith.constant 20 : index
      %6 = arith.cmpi ult, %4, %5 : index
      scf.if %6 {
        %7 = arith.constant 0 : index
        %8 = arith.constant 8 : index
        %9 = arith.constant 1 : index
        %10 = arith.muli %4, %8 : index
        scf.for %arg3 = %7 to %8 step %9 {
          %11 = arith.addi %10, %arg3 : index
          %12 = memref.load %arg0[%11] : memref<160xf32>
          %13 = memref.load %arg1[%11] : memref<160xf32>
          %14 = arith.maximumf %12, %13 : f32
          memref.store %14, %arg2[%11] : memref<160xf32>
        }
      }
      gpu.return
    }
    gpu.func @kernel8(%arg0: memref<160xf32>, %arg1: memref<160xf32>) kernel attributes {known_block_size = array<i32: 8, 1, 1>} {
      %0 = gpu.block_id x
      %1 = gpu.thread_id x
      %2 = arith.constant 8 : index
      %3 = arith.muli %0, %2 : index
      %4 = arith.addi %3, %1 : index
      %5 = arith.constant 20 : index
      %6 = arith.cmpi ult, %4, %5 : index
      scf.if %6 {
        %7 = arith.constant 0 : index
        %8 = arith.constant 8 : index
        %9 = arith.constant 1 : index
        %10 = arith.muli %4, %8 : index
        %11 = arith.constant 1.000000e+00 : f32
        scf.for %arg2 = %7 to %8 step %9 {
          %12 = arith.addi %10, %arg2 : index
          %13 = memref.load %arg0[%12] : memref<160xf32>
          %14 = arith.subf %13, %11 : f32
          memref.store %14, %arg1[%12] : memref<160xf32>
        }
      }
      gpu.return
    }
    gpu.func @kernel9(%arg0: memref<160xf32>, %arg1: memref<160xf32>) kernel attributes {known_block_size = array<i32: 8, 1, 1>} {
      %0 = gpu.block_id x
      %1 = gpu.thread_id x
      %2 = arith.constant 8 : index
      %3 = arith.muli %0, %2 : index
      %4 = arith.addi %3, %1 : index
      %5 = arith.constant 20 : index
      %6 = arith.cmpi ult, %4, %5 : index
      scf.if %6 {
        %7 = arith.constant 0 : index
        %8 = arith.constant 8 : index
        %9 = arith.constant 1 : index
        %10 = arith.muli %4, %8 : index
        scf.for %arg2 = %7 to %8 step %9 {
          %11 = arith.addi %10, %arg2 : index
          %12 = memref.load %arg0[%11] : memref<160xf32>
          memref.store %12, %arg1[%11] : memref<160xf32>
        }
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
