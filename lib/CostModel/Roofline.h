// How long work takes on a machine, if memory or arithmetic alone limits it.
#pragma once

#include "moec/CostModel/Hardware.h"
#include "runtime/plan/Work.h"

namespace moec {

/// One step, with its fixed cost.
double stepMicroseconds(const Processor &processor, const moert::Work &work);

/// One Copy step between host and GPU.
double copyMicroseconds(const Hardware &hardware, moert::Bytes bytes);

moert::Bytes hostCapacity(const Hardware &hardware);

/// Of one GPU, less what its driver keeps; 0 without a GPU.
moert::Bytes gpuCapacity(const Hardware &hardware);

} // namespace moec
