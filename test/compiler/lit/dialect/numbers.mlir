// Numbers print in the fewest digits that give the same float, so thresholds survive the text.
// RUN: moec-opt %s | moec-opt | FileCheck %s

moe.model vocabulary 8 positions 8 end_tokens [] {
  // CHECK: theta 1500000 :
  %x = moe.angles theta 1.5e6 : <tokens x 8>
  // CHECK: by -3 :
  %a = moe.scale %x by -3 : <tokens x 8>
  // The float after 1.
  // CHECK: by 1.0000001 :
  %b = moe.scale %x by 1.00000011920928955 : <tokens x 8>
  // The smallest float.
  // CHECK: by 1.0e-45 :
  %c = moe.scale %x by 1.401298464e-45 : <tokens x 8>
  // Its shortest text, 7.038531e-26, gives the next float when it is read through a double.
  // CHECK: by 7.038530691851209e-26 :
  %d = moe.scale %x by 7.0385306918512091e-26 : <tokens x 8>
  %p = moe.pick %x : <tokens x 8> -> <outputs x 8>
  moe.yield %p : <outputs x 8>
}
