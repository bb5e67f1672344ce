// The plan in memory: the native types that FlatBuffers generates from Plan.fbs.
#pragma once

#include "Plan_generated.h"
#include "runtime/system/Bytes.h"

namespace moert {

inline constexpr std::uint32_t kFormatVersion = 1;

enum class Phase : std::uint8_t { Prefill, Decode };

inline const ProgramT &programOf(const PlanT &plan, Phase phase) {
  return phase == Phase::Prefill ? *plan.prefill : *plan.decode;
}

constexpr bool isWeights(Space space) {
  return space == Space::HostWeights || space == Space::GpuWeights;
}

constexpr Lane laneOf(Space space) {
  return space == Space::GpuWeights || space == Space::GpuArena || space == Space::GpuCache
             ? Lane::Gpu
             : Lane::Cpu;
}

constexpr Bytes elementBytes(Element element) {
  return element == Element::F32 ? 4 : element == Element::I8 ? 1 : 2;
}

/// The memory that a space takes: the sum of its weights, or the extent of its other buffers.
Bytes spaceBytes(const PlanT &plan, Space space);

/// The memory that a lane's three spaces take.
Bytes laneBytes(const PlanT &plan, Lane lane);

/// Throws unless every index, shape and offset of the plan is within bounds.
void checkPlan(const PlanT &plan);

} // namespace moert
