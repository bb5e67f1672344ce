// The activation of a chunk of neurons. Included once a target.
#if defined(MOE_ACTIVATION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MOE_ACTIVATION_INL
#undef MOE_ACTIVATION_INL
#else
#define MOE_ACTIVATION_INL
#endif

#include "runtime/cpu/Floats-inl.h"
#include "runtime/formats/SplitExperts.h"

HWY_BEFORE_NAMESPACE();
namespace moert::cpu::HWY_NAMESPACE {

/// Adds to a chunk of products of gate or up their biases, if the layer has any.
HWY_INLINE void addBiases(const SplitLayout &layout, const float *scales, float *products) {
  for (size_t n = 0; layout.biased && n < kChunkNeurons; n += kLanes)
    store(load(products + n) + load(scales + layout.biasDistance() + n), products + n);
}

/// The three factors of Activation, for a chunk.
class Factors {
public:
  HWY_INLINE Factors(Activation activation, const float *gate, const float *up) : a(gate), u(up) {
    if (activation.clamps()) {
      for (size_t n = 0; n < kChunkNeurons; ++n) {
        clamped[GateRow][n] = activation.gate(gate[n]);
        clamped[UpRow][n] = activation.up(up[n]);
      }
      a = clamped[GateRow];
      u = clamped[UpRow];
    }
    for (size_t n = 0; n < kChunkNeurons; n += kLanes)
      store(sigmoid(load(a + n) * hn::Set(kF32, activation.slope())), sigmoids + n);
  }
  Factors(const Factors &) = delete;
  Factors &operator=(const Factors &) = delete;

  HWY_INLINE float output(size_t n, float reach) const {
    return neuronOutput(a[n], u[n], sigmoids[n], reach);
  }

  const float *a, *u;
  float sigmoids[kChunkNeurons];

private:
  float clamped[2][kChunkNeurons];
};

/// Turns a into h.
HWY_INLINE void activate(Activation activation, float *a, const float *u, float gate,
                         const float *downScales) {
  const Factors factors(activation, a, u);
  float h[kChunkNeurons];
  for (size_t n = 0; n < kChunkNeurons; ++n)
    h[n] = factors.output(n, gate * downScales[n]);
  std::copy_n(h, kChunkNeurons, a);
}

} // namespace moert::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
