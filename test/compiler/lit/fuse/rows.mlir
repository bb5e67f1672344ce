// RUN: moec-opt %s --moe-fuse | FileCheck %s

moe.weight @w float f32 [8]
moe.model vocabulary 8 positions 8 end_tokens [] {
  // CHECK: [[X:%.+]] = moe.angles
  %x = moe.angles theta 2 : <tokens x 8>

  // CHECK-NEXT: moe.norm_rotate [[X]], @w epsilon 0.5
  %n = moe.rms_norm %x, @w epsilon 0.5 : <tokens x 8>
  %q = moe.rotate %n : <tokens x 8> -> <tokens x 8>

  // A norm with a second user stays.
  // CHECK-NEXT: [[M:%.+]] = moe.rms_norm
  // CHECK-NEXT: moe.rotate [[M]]
  %m = moe.rms_norm %x, @w epsilon 0.5 : <tokens x 8>
  %r = moe.rotate %m : <tokens x 8> -> <tokens x 8>

  // CHECK-NEXT: [[A:%.+]] = moe.add [[X]], [[M]] scale 2 :
  %twice = moe.scale %m by 2 : <tokens x 8>
  %a = moe.add %x, %twice : <tokens x 8>

  // CHECK-NEXT: moe.add [[X]], [[A]] scale 3 :
  %thrice = moe.scale %a by 3 : <tokens x 8>
  %b = moe.add %thrice, %x : <tokens x 8>

  // The product of two scales would round differently.
  // CHECK-NEXT: moe.scale
  // CHECK-NEXT: moe.add {{.*}} scale 0.3 :
  %tenth = moe.scale %b by 0.1 : <tokens x 8>
  %c = moe.add %x, %tenth scale 0.3 : <tokens x 8>

  // CHECK-NEXT: moe.scale {{.*}} {lane = "gpu"}
  // CHECK-NEXT: moe.add {{.*}} {lane = "cpu"}
  %far = moe.scale %c by 5 {lane = "gpu"} : <tokens x 8>
  %d = moe.add %x, %far {lane = "cpu"} : <tokens x 8>

  %p = moe.pick %d : <tokens x 8> -> <outputs x 8>
  moe.yield %p : <outputs x 8>
}
