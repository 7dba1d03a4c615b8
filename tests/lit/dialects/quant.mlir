// RUN: terrazzo opt %s --canonicalize | terrazzo opt | FileCheck %s

// CHECK: @any(!quant.any<i8<-8:7>:f32>, !quant.any<u4>, !quant.calibrated<f32<-5.000000e-01:2.000000e+00>>)
func.func private @any(!quant.any<i8<-8:7>:f32>, !quant.any<ui4<0:15>>, !quant.calibrated<f32<-0.5:2.0>>)

// CHECK: @axis(!quant.uniform<u8:f16:1, {2.000000e+00, 5.000000e-01:120}>)
func.func private @axis(!quant.uniform<u8:f16:1, {2.0:0, 0.5:120}>)

// CHECK: @blocks(!quant.uniform<i4:f32:{0:1, 1:2}, {{[{][{]}}1.000000e+00:1}, {2.000000e+00}}>)
func.func private @blocks(!quant.uniform<si4:f32:{0:1,1:2}, {{1.0:1}, {2.0}}>)

!q = !quant.uniform<i8:f32, 2.0>

// Only the casts that lose nothing cancel.
// CHECK-LABEL: @round_trips
// CHECK-NEXT: %[[Q:.*]] = quant.qcast %arg0 : f32 to !quant.uniform<i8:f32, 2.000000e+00>
// CHECK-NEXT: quant.dcast %[[Q]]
func.func @round_trips(%x: f32) -> f32 {
  %0 = quant.qcast %x : f32 to !q
  %1 = quant.scast %0 : !q to i8
  %2 = quant.scast %1 : i8 to !q
  %3 = quant.dcast %2 : !q to f32
  return %3 : f32
}
