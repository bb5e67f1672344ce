// RUN: moec-opt %s --moe-flatten | FileCheck %s

// CHECK:      [[X:%.+]] = moe.angles
// CHECK-NEXT: [[A:%.+]] = moe.scale [[X]] by 2
// CHECK-NEXT: [[B:%.+]] = moe.add [[A]], [[X]]
// CHECK-NEXT: moe.pick [[B]]
moe.model vocabulary 8 positions 8 end_tokens [] {
  %0 = moe.angles theta 2 : <tokens x 8>
  %1 = moe.layer %x = %0 : <tokens x 8> {
    %y = moe.scale %x by 2 : <tokens x 8>
    %unused = moe.scale %y by 3 : <tokens x 8>
    moe.yield %y : <tokens x 8>
  }
  %bypassed = moe.layer %x = %1 : <tokens x 8> {
    %y = moe.scale %x by 4 : <tokens x 8>
    moe.yield %y : <tokens x 8>
  }
  %empty = moe.layer %x = %1 : <tokens x 8> {
    moe.yield %x : <tokens x 8>
  }
  %2 = moe.layer %x = %empty : <tokens x 8> {
    %y = moe.add %x, %0 : <tokens x 8>
    moe.yield %y : <tokens x 8>
  }
  %3 = moe.pick %2 : <tokens x 8> -> <outputs x 8>
  moe.yield %3 : <outputs x 8>
}
