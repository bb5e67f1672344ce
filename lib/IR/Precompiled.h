// What nearly every file of moec_ir includes, and takes most of its time to compile.
#pragma once

#include "moec/Dialect/Moe.h"
#include "moec/Dialect/OpError.h"
#include "moec/Dialect/Plan.h"
