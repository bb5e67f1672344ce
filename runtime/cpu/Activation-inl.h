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

/// Turns a into h.
HWY_INLINE void activate(float *HWY_RESTRICT a, const float *HWY_RESTRICT u, float gate,
                         const float *HWY_RESTRICT downScales) {
  float gates[kChunkNeurons];
  for (size_t n = 0; n < kChunkNeurons; n += kLanes)
    store(sigmoid(load(a + n)), gates + n);
  for (size_t n = 0; n < kChunkNeurons; ++n)
    a[n] = neuronOutput(a[n], u[n], gates[n], gate * downScales[n]);
}

} // namespace moert::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
