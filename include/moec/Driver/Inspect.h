// `moec inspect`: what a plan places where, and why.
#pragma once

#include "runtime/plan/Plan.h"

#include <string>

namespace moec {

/// The memory that each lane takes, and the predicted speed, in one line.
std::string summarize(const moert::PlanT &plan);

/// For people.
std::string describe(const moert::PlanT &plan);

/// The same as one JSON object.
std::string describeAsJson(const moert::PlanT &plan);

} // namespace moec
