// RUN: moec-opt %s --moe-split | FileCheck %s

// Experts that are used twice are stored once, and at least one neuron is pinned.
// CHECK-COUNT-4: moe.weight @g.expert_
// CHECK-NEXT:    moe.weight @g.expert_pinned {{.*}} pinned 1 from
// CHECK-NEXT:    moe.model
moe.weight @t plain f32 [8, 8]
moe.weight @g plain f32 [8, 8, 8]
moe.weight @d plain f32 [8, 8, 4]
moe.model vocabulary 8 positions 8 end_tokens [] {
  %x = moe.embed @t scale 1 : <tokens x 8>
  // A router stays plain behind a temperature.
  // CHECK: moe.linear
  %logits = moe.linear %x, @t : <tokens x 8> -> <tokens x 8>
  %cooled = moe.scale %logits by 2 : <tokens x 8>
  %routes = moe.route %cooled top 2 : <tokens x 8>

  // CHECK: moe.layer
  // CHECK-NEXT: moe.rotate
  %a = moe.layer %in = %x : <tokens x 8> {
    %e = moe.experts %x, %routes, @g, @d : <tokens x 8>
    moe.yield %e : <tokens x 8>
  }

  // The rotation in the layer is out of scope here. A lane is kept, except by the residual.
  // CHECK:      moe.rotate {{.*}} {lane = "gpu"}
  // CHECK-NEXT: moe.split_route {{.*}} {lane = "gpu"}
  // CHECK-NEXT: moe.residual_glu {{.*}} share 0.2 :
  %b = moe.experts %x, %routes, @g, @d {lane = "gpu"} : <tokens x 8>
  %sum = moe.add %a, %b : <tokens x 8>
  %p = moe.pick %sum : <tokens x 8> -> <outputs x 8>
  moe.yield %p : <outputs x 8>
}
