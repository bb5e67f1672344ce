// RUN: moec-opt %s --split-input-file --moe-place="%cpu context=16" --verify-diagnostics

// expected-error@unknown {{a context of 16 is above the model's limit of 8 positions; lower --context}}
moe.model vocabulary 8 positions 8 end_tokens [] {
  %x = moe.angles theta 2 : <tokens x 8>
  %p = moe.pick %x : <tokens x 8> -> <outputs x 8>
  moe.yield %p : <outputs x 8>
}

// -----

moe.model vocabulary 8 positions 16 end_tokens [] {
  %x = moe.angles theta 2 : <tokens x 8>
  // expected-error@+1 {{is set to the GPU, but hybrid has none; choose other --hardware}}
  %p = moe.pick %x {lane = "gpu"} : <tokens x 8> -> <outputs x 8>
  moe.yield %p : <outputs x 8>
}

// -----

moe.model vocabulary 8 positions 16 end_tokens [] {
  %x = moe.angles theta 2 : <tokens x 8>
  // expected-error@+1 {{is in the way; run --moe-flatten first}}
  %y = moe.layer %in = %x : <tokens x 8> {
    moe.yield %in : <tokens x 8>
  }
  %p = moe.pick %y : <tokens x 8> -> <outputs x 8>
  moe.yield %p : <outputs x 8>
}

// -----

// expected-error@unknown {{expected one moe.model, as `moec compile --emit moe` writes, but found 0}}
moe.weight @alone plain f32 [8]
