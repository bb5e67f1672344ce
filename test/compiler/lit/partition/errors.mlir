// RUN: moec-opt %s --split-input-file --moe-place="%hybrid" --moe-phases --moe-partition \
// RUN:   --verify-diagnostics

moe.model vocabulary 8 positions 8 end_tokens [] {
  %x = moe.angles theta 2 : <tokens x 8>
  // expected-error@+1 {{needs the same lane as the attention over its cache}}
  %cache = moe.append %x, %x heads 1 as f16 {lane = "cpu"} : <tokens x 8>
  %y = moe.attention %x, %cache scale 1 {lane = "gpu"} : <tokens x 8>
  %p = moe.pick %y : <tokens x 8> -> <outputs x 8>
  moe.yield %p : <outputs x 8>
}

// -----

// expected-error@unknown {{@cache.0 would be two different buffers; rename the weight}}
moe.weight @cache.0 plain f32 [8, 8]
moe.model vocabulary 8 positions 8 end_tokens [] {
  %x = moe.embed @cache.0 scale 1 : <tokens x 8>
  %cache = moe.append %x, %x heads 1 as f16 : <tokens x 8>
  %y = moe.attention %x, %cache scale 1 : <tokens x 8>
  %p = moe.pick %y : <tokens x 8> -> <outputs x 8>
  moe.yield %p : <outputs x 8>
}
