// Only floats can be picked, so an op stays if its rotated row is needed for all tokens.
// RUN: moec-opt %s --moe-hoist-pick | FileCheck %s

// CHECK:      moe.rotate {{.*}} -> <tokens x 8>
// CHECK-NEXT: moe.packed_linear {{.*}} -> <tokens x 8>
// CHECK-NEXT: [[SIDE:%.+]] = moe.packed_linear {{.*}} -> <tokens x 8>
// CHECK:      [[HEADS:%.+]] = moe.attention
// CHECK-NEXT: [[A:%.+]] = moe.pick [[HEADS]]
// CHECK-NEXT: [[B:%.+]] = moe.pick [[SIDE]]
// CHECK-NEXT: [[SUM:%.+]] = moe.add [[A]], [[B]] : <outputs x 8>
// CHECK-NEXT: [[ALL:%.+]] = moe.add [[SUM]], [[B]] : <outputs x 8>
// CHECK-NEXT: moe.yield [[ALL]]
moe.weight @w packed f32 [8, 8] bits 6
moe.model vocabulary 8 positions 8 end_tokens [] {
  %x = moe.angles theta 2 : <tokens x 8>
  %q = moe.rotate %x : <tokens x 8> -> <tokens x 8>
  %k = moe.packed_linear %q, @w : <tokens x 8> -> <tokens x 8>
  %side = moe.packed_linear %q, @w : <tokens x 8> -> <tokens x 8>
  %cache = moe.append %k, %k heads 1 as f16 : <tokens x 8>
  %heads = moe.attention %k, %cache scale 1 : <tokens x 8>
  %sum = moe.add %heads, %side : <tokens x 8>
  %all = moe.add %sum, %side : <tokens x 8>
  %p = moe.pick %all : <tokens x 8> -> <outputs x 8>
  moe.yield %p : <outputs x 8>
}
