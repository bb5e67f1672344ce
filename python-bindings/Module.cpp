// The native half of the Python package moert.
#include "runtime/engine/Model.h"
#include "runtime/system/Error.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <mutex>
#include <tuple>

namespace nb = nanobind;

namespace moert {
namespace {

using Logits = nb::ndarray<nb::numpy, float, nb::ndim<2>>;

/// Lets Python's signal handlers run, and so Ctrl-C raise KeyboardInterrupt.
void checkSignals() {
  const nb::gil_scoped_acquire interpreter;
  if (PyErr_CheckSignals() != 0)
    throw nb::python_error();
}

/// A model that several Python threads may call: they take turns, without the interpreter's lock.
class SharedModel {
public:
  SharedModel(const std::filesystem::path &folder, const std::string &device, unsigned threads)
      : model(new Model(folder, {.device = parseDeviceKind(device), .threads = threads})) {}
  ~SharedModel() {
    if (isInherited())
      std::ignore = model.release();
  }

  Logits logits(const std::vector<std::int64_t> &ids, std::optional<std::int64_t> prefill) {
    if (isInherited())
      throw Error("the model was opened before this process was forked; open it again here");
    if (prefill.value_or(0) < 0)
      throw nb::value_error(fmt::format("prefill must be 0 or more, not {}", *prefill).c_str());
    model->checkLength("the list of ids", ids.size());
    for (const std::int64_t id : ids)
      model->checkToken(id);
    const std::vector<Token> tokens(ids.begin(), ids.end());

    // Never empty, as NumPy and the capsule both need an address.
    auto values = std::make_unique_for_overwrite<float[]>(ids.size() * plan().vocabulary + 1);
    compute(tokens, prefill ? std::min<size_t>(*prefill, ids.size()) : ids.size(), values.get());
    const nb::capsule owner(values.get(),
                            [](void *data) noexcept { delete[] static_cast<float *>(data); });
    return {values.release(), {ids.size(), plan().vocabulary}, owner};
  }

  const PlanT &plan() const { return model->plan(); }
  std::string device() const { return model->describeDevice(); }

private:
  /// The child of a fork has none of the model's threads: to use or close it would wait for ever.
  bool isInherited() const { return getpid() != opener; }

  void compute(std::span<const Token> tokens, size_t prefilled, float *next) {
    // In this order: a thread that waited for its turn with the interpreter's lock would deadlock.
    const nb::gil_scoped_release interpreter;
    const std::scoped_lock lock(turn);
    const ChunkSink keep = [&](size_t, std::span<const float> rows) {
      next = std::ranges::copy(rows, next).out;
      checkSignals();
    };
    model->rewind();
    model->prefill(tokens.first(prefilled), Wanted::All, 0, keep);
    for (const Token token : tokens.subspan(prefilled))
      keep(1, model->decode(token));
  }

  std::unique_ptr<Model> model;
  std::mutex turn;
  pid_t opener = getpid();
};

} // namespace
} // namespace moert

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares the parameter.
NB_MODULE(_native, module) {
  using moert::SharedModel;
  const nb::exception<moert::Error> error(module, "Error", PyExc_RuntimeError);

  nb::class_<SharedModel>(module, "Model", "A model that `moec compile` made.")
      .def(nb::init<const std::filesystem::path &, const std::string &, unsigned>(),
           nb::arg("folder"), nb::arg("device") = "auto", nb::arg("threads") = 0,
           nb::call_guard<nb::gil_scoped_release>(),
           "`device` is auto, cpu, cuda or sim. 0 threads means all that the process may use.")
      .def("logits", &SharedModel::logits, nb::arg("ids"), nb::arg("prefill") = nb::none(),
           "The logits that follow each id, from an empty context: float32 [len(ids), vocabulary]."
           "\n\nThe first `prefill` ids, or all, are prefilled; the rest are decoded one by one.")
      .def_prop_ro("vocabulary", [](const SharedModel &self) { return self.plan().vocabulary; })
      .def_prop_ro(
          "context", [](const SharedModel &self) { return self.plan().context; },
          "The most ids that a sequence may have.")
      .def_prop_ro("device", &SharedModel::device, "What it runs on, for people.");
}
