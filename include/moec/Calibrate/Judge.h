// The KL of a split model on passages, under any arbitration.
#pragma once

#include "moec/Calibrate/Journal.h"
#include "moec/Calibrate/Profile.h"
#include "moec/Calibrate/Trial.h"

namespace moec {

class Judge {
public:
  /// With no reference `given`, that is the model itself with every neuron refined.
  Judge(const ModelIR &model, const MappedWeights &weights, Passages passages,
        std::optional<Logits> given, Journal &journal);

  /// The prompts are prefilled, and the rest is computed as `phase` does. `inPrefill` is as
  /// `arbitratesInPrefill` gives it. `watch` gets each step first, and may stand in for it; a run
  /// with one is always made, and not kept in the journal.
  double kl(const Arbitration &arbitration, const std::vector<bool> &inPrefill, moert::Phase phase,
            const Trial::StandIn &watch = {});

private:
  Trial trial;
  Logits reference;
  Journal &journal;
};

struct Judged {
  Arbitration arbitration;
  double kl;
};

/// The largest Θ whose KL is at most `limit`; if there is none, Θ is 0 and the KL is above it.
Judged fastestWithin(double limit, const Profile &profile, float alpha,
                     const std::function<double(const Arbitration &)> &kl);

} // namespace moec
