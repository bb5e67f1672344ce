// Two layers of odd sizes, as an importer writes them.
moe.weight @table plain bf16 [300, 100]
moe.weight @l0.norm_a float bf16 [100]
moe.weight @l0.q plain bf16 [64, 100]
moe.weight @l0.k plain bf16 [32, 100]
moe.weight @l0.v plain bf16 [32, 100]
moe.weight @l0.o plain bf16 [100, 64]
moe.weight @l0.norm_e float bf16 [100]
moe.weight @l0.router plain bf16 [4, 100]
moe.weight @l0.gate_up plain bf16 [4, 80, 100]
moe.weight @l0.down plain bf16 [4, 100, 40]
moe.weight @l1.norm_a float bf16 [100]
moe.weight @l1.q plain bf16 [64, 100]
moe.weight @l1.k plain bf16 [32, 100]
moe.weight @l1.v plain bf16 [32, 100]
moe.weight @l1.o plain bf16 [100, 64]
moe.weight @l1.norm_e float bf16 [100]
moe.weight @l1.router plain bf16 [4, 100]
moe.weight @l1.gate_up plain bf16 [4, 80, 100]
moe.weight @l1.down plain bf16 [4, 100, 40]
moe.weight @norm float bf16 [100]
moe.model vocabulary 300 positions 64 end_tokens [0, 7] {
  %h0 = moe.embed @table scale 12 : <tokens x 100>
  %angles = moe.angles theta 10000 : <tokens x 16>
  %h1 = moe.layer %x = %h0 : <tokens x 100> {
    %n = moe.rms_norm %x, @l0.norm_a epsilon 1.0e-06 : <tokens x 100>
    %q = moe.linear %n, @l0.q : <tokens x 100> -> <tokens x 64>
    %k = moe.linear %n, @l0.k : <tokens x 100> -> <tokens x 32>
    %v = moe.linear %n, @l0.v : <tokens x 100> -> <tokens x 32>
    %rq = moe.rope %q, %angles : <tokens x 64>, <tokens x 16>
    %rk = moe.rope %k, %angles : <tokens x 32>, <tokens x 16>
    %cache = moe.append %rk, %v heads 2 as f32 : <tokens x 32>
    %a = moe.attention %rq, %cache scale 0.25 : <tokens x 64>
    %o = moe.linear %a, @l0.o : <tokens x 64> -> <tokens x 100>
    %so = moe.scale %o by 0.22 : <tokens x 100>
    %mid = moe.add %x, %so : <tokens x 100>
    %m = moe.rms_norm %mid, @l0.norm_e epsilon 1.0e-06 : <tokens x 100>
    %logits = moe.linear %m, @l0.router : <tokens x 100> -> <tokens x 4>
    %routes = moe.route %logits top 2 : <tokens x 4>
    %e = moe.experts %m, %routes, @l0.gate_up, @l0.down : <tokens x 100>
    %se = moe.scale %e by 0.22 : <tokens x 100>
    %y = moe.add %mid, %se : <tokens x 100>
    moe.yield %y : <tokens x 100>
  }
  %h2 = moe.layer %x = %h1 : <tokens x 100> {
    %n = moe.rms_norm %x, @l1.norm_a epsilon 1.0e-06 : <tokens x 100>
    %q = moe.linear %n, @l1.q : <tokens x 100> -> <tokens x 64>
    %k = moe.linear %n, @l1.k : <tokens x 100> -> <tokens x 32>
    %v = moe.linear %n, @l1.v : <tokens x 100> -> <tokens x 32>
    %rq = moe.rope %q, %angles : <tokens x 64>, <tokens x 16>
    %rk = moe.rope %k, %angles : <tokens x 32>, <tokens x 16>
    %cache = moe.append %rk, %v heads 2 as f32 : <tokens x 32>
    %a = moe.attention %rq, %cache scale 0.25 : <tokens x 64>
    %o = moe.linear %a, @l1.o : <tokens x 64> -> <tokens x 100>
    %so = moe.scale %o by 0.22 : <tokens x 100>
    %mid = moe.add %x, %so : <tokens x 100>
    %m = moe.rms_norm %mid, @l1.norm_e epsilon 1.0e-06 : <tokens x 100>
    %logits = moe.linear %m, @l1.router : <tokens x 100> -> <tokens x 4>
    %routes = moe.route %logits top 2 : <tokens x 4>
    %e = moe.experts %m, %routes, @l1.gate_up, @l1.down : <tokens x 100>
    %se = moe.scale %e by 0.22 : <tokens x 100>
    %y = moe.add %mid, %se : <tokens x 100>
    moe.yield %y : <tokens x 100>
  }
  %picked = moe.pick %h2 : <tokens x 100> -> <outputs x 100>
  %normed = moe.rms_norm %picked, @norm epsilon 1.0e-06 : <outputs x 100>
  %scaled = moe.scale %normed by 0.125 : <outputs x 100>
  %head = moe.linear %scaled, @table : <outputs x 100> -> <outputs x 300>
  moe.yield %head : <outputs x 300>
}
