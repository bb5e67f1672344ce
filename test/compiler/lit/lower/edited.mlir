// A model that no importer writes: two blocks of experts side by side over the same weights, two
// attentions of which the second reads the first's keys, and a skip from the embedding to the head.
// RUN: moec-opt %s --moe-lower="%cpu" | FileCheck %s
// RUN: moec-opt %s --moe-split --moe-lower="%cpu" | FileCheck %s
// RUN: moec-opt %s --moe-split --moe-lower="%hybrid" -o %t
// RUN: FileCheck %s --input-file %t
// RUN: %python %inputs/delete_waits.py < %t | FileCheck %s --check-prefix=WAITS

// CHECK:         plan.decision "attention 0"
// CHECK:         plan.decision "experts 0"
// CHECK:         plan.decision "head"
// CHECK:         plan.program decode
// CHECK-COUNT-2:   plan.launch attention [{{.*}}, @cache.0,
// CHECK-DAG:       plan.launch route {{.*}} top = 1}
// CHECK-DAG:       plan.launch route {{.*}} top = 3}

// Both residuals run in one subgraph, so each program has three waits.
// WAITS: 6 of 6 deletions were caught

moe.weight @table plain f16 [300, 100]
moe.weight @norm float f16 [100]
moe.weight @dense plain f16 [100, 100]
moe.weight @router plain f16 [4, 100]
moe.weight @gate_up plain f16 [4, 80, 100]
moe.weight @down plain f16 [4, 100, 40]
moe.model vocabulary 300 positions 16 end_tokens [] {
  %x = moe.embed @table scale 1 : <tokens x 100>
  %n = moe.rms_norm %x, @norm epsilon 0 : <tokens x 100>
  %k = moe.linear %n, @dense : <tokens x 100> -> <tokens x 100>
  %cache = moe.append %k, %n heads 5 as f32 : <tokens x 100>
  %first = moe.attention %n, %cache scale 1 : <tokens x 100>
  %again = moe.rms_norm %first, @norm epsilon 0 : <tokens x 100>
  %second = moe.attention %again, %cache scale 1 : <tokens x 100>

  %m = moe.rms_norm %second, @norm epsilon 0 : <tokens x 100>
  %logits = moe.linear %m, @router : <tokens x 100> -> <tokens x 4>
  %one = moe.route %logits top 1 : <tokens x 4>
  %three = moe.route %logits top 3 : <tokens x 4>
  %a = moe.experts %m, %one, @gate_up, @down : <tokens x 100>
  %b = moe.experts %m, %three, @gate_up, @down : <tokens x 100>
  %both = moe.add %a, %b scale -0.5 : <tokens x 100>
  %skip = moe.add %both, %x : <tokens x 100>

  %p = moe.pick %skip : <tokens x 100> -> <outputs x 100>
  %o = moe.rms_norm %p, @norm epsilon 0 : <outputs x 100>
  %y = moe.linear %o, @table : <outputs x 100> -> <outputs x 300>
  moe.yield %y : <outputs x 300>
}
