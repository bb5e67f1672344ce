// Reading and writing the plan file.
#include "runtime/plan/Folder.h"

#include "runtime/system/Error.h"
#include "runtime/system/Files.h"

namespace moert {

PlanT readPlan(const std::filesystem::path &folder) {
  const std::filesystem::path path = folder / kPlanFile;
  if (!std::filesystem::exists(path))
    throw Error("{}: {}; make one with `moec compile MODEL -o DIR`", folder.string(),
                std::filesystem::exists(folder) ? "is no compiled model, as it has no plan.fb"
                                                : "no such compiled model");
  const Pages file = Pages::map(path);
  const auto *bytes = reinterpret_cast<const std::uint8_t *>(file.data());
  if (file.size() >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      !flatbuffers::Verifier(bytes, file.size()).VerifyBuffer<Plan>(PlanIdentifier()))
    throw Error("{}: is truncated or damaged; compile the model again", path.string());
  if (const std::uint32_t version = GetPlan(bytes)->formatVersion(); version != kFormatVersion)
    throw Error("{}: has format version {}, but this release reads version {}; upgrade moec",
                path.string(), version, kFormatVersion);

  PlanT plan;
  GetPlan(bytes)->UnPackTo(&plan);
  try {
    checkPlan(plan);
  } catch (const Error &error) {
    throw Error("{}: {}; compile the model again", path.string(), error.what());
  }
  return plan;
}

void writePlan(const std::filesystem::path &folder, const PlanT &plan) {
  flatbuffers::FlatBufferBuilder builder;
  FinishPlanBuffer(builder, Plan::Pack(builder, &plan));
  writeFile(folder / kPlanFile,
            {reinterpret_cast<const char *>(builder.GetBufferPointer()), builder.GetSize()});
}

Pages mapWeights(const std::filesystem::path &folder, const PlanT &plan) {
  const std::filesystem::path path = folder / kWeightsFile;
  Pages weights = Pages::map(path);
  if (weights.size() != plan.weightsFileBytes)
    throw Error("{}: has {} bytes but its plan lists {}; it is truncated or from another model, so "
                "copy or compile it again",
                path.string(), weights.size(), plan.weightsFileBytes);
  return weights;
}

} // namespace moert
