// RUN: moec-opt %s --plan-synchronise | FileCheck %s

plan.buffer @a host_arena bytes 64
plan.buffer @b host_arena bytes 64
plan.buffer @g gpu_arena bytes 64
plan.program decode tokens 1 outputs 1 logits @a {
  // CHECK: "writes a" on cpu {
  plan.subgraph "writes a" on cpu {
    plan.launch angles [@a] {headSize = 16}
  }
  // CHECK: [[B:%.+]] = plan.subgraph "writes b" on cpu {
  %b = plan.subgraph "writes b" on cpu {
    plan.launch angles [@b] {headSize = 16}
  }
  // CHECK: "needs nothing" on gpu {
  plan.subgraph "needs nothing" on gpu after %b {
    plan.launch angles [@g] {headSize = 16}
  }
  // CHECK: "reads both" on gpu after [[B]] {
  plan.subgraph "reads both" on gpu {
    plan.launch copy [@b, @g] {width = 64}
    plan.launch copy [@a, @g] {width = 64}
  }
  // CHECK: [[READ:%.+]] = plan.subgraph "has waited already" on gpu {
  plan.subgraph "has waited already" on gpu {
    plan.launch copy [@a, @g] {width = 64}
  }
  // CHECK: [[OVER:%.+]] = plan.subgraph "writes what was read" on cpu after [[READ]] {
  plan.subgraph "writes what was read" on cpu {
    plan.launch angles [@a] {headSize = 16}
  }
  // CHECK: "writes what was written" on gpu after [[OVER]] {
  plan.subgraph "writes what was written" on gpu {
    plan.launch copy [@g, @a] {width = 64}
  }
}
