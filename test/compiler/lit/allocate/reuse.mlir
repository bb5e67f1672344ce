// RUN: moec-opt %s --split-input-file --plan-allocate | FileCheck %s

// A chain needs two slots, launches of one stage share none, and the logits last to the end.
// CHECK:      @a host_arena bytes 40 at 0
// CHECK-NEXT: @b host_arena bytes 40 at 64
// CHECK-NEXT: @c host_arena bytes 40 at 0
// CHECK-NEXT: @logits host_arena bytes 40 at 64
// CHECK-NEXT: @beside host_arena bytes 40 at 128
// CHECK-NEXT: @wide host_arena bytes 128 at 128
// CHECK-NEXT: @first host_cache bytes 100 at 0
// CHECK-NEXT: @second host_cache bytes 100 at 128
plan.buffer @a host_arena bytes 40
plan.buffer @b host_arena bytes 40
plan.buffer @c host_arena bytes 40
plan.buffer @logits host_arena bytes 40
plan.buffer @beside host_arena bytes 40
plan.buffer @wide host_arena bytes 128
plan.buffer @first host_cache bytes 100
plan.buffer @second host_cache bytes 100
plan.program decode tokens 1 outputs 1 logits @logits {
  plan.subgraph "all" on cpu {
    plan.launch angles [@a] {headSize = 10}
    plan.launch scale [@a, @b] {width = 10}
    plan.launch scale [@b, @c] {width = 10}
    plan.stage {
      plan.launch scale [@c, @logits] {width = 10}
      plan.launch angles [@beside] {headSize = 10}
    }
    plan.launch angles [@wide] {headSize = 32}
  }
}

// -----

// The CPU reuses what the GPU reads only after a wait.
// CHECK:      @sent host_arena bytes 64 at 0
// CHECK-NEXT: @meanwhile host_arena bytes 64 at 64
// CHECK-NEXT: @afterwards host_arena bytes 64 at 0
plan.buffer @sent host_arena bytes 64
plan.buffer @meanwhile host_arena bytes 64
plan.buffer @afterwards host_arena bytes 64
plan.buffer @received gpu_arena bytes 64
plan.program decode tokens 1 outputs 1 logits @afterwards {
  %0 = plan.subgraph "sends" on cpu {
    plan.launch angles [@sent] {headSize = 16}
  }
  %1 = plan.subgraph "receives" on gpu after %0 {
    plan.launch copy [@sent, @received] {width = 64}
  }
  plan.subgraph "does not wait" on cpu {
    plan.launch angles [@meanwhile] {headSize = 16}
  }
  plan.subgraph "waits" on cpu after %1 {
    plan.launch angles [@afterwards] {headSize = 16}
  }
}
