// The operands of each kernel, and the limits on its constants.
#include "runtime/plan/Signature.h"

#include "runtime/formats/Cache.h"
#include "runtime/formats/SplitExperts.h"
#include "runtime/system/Error.h"

namespace moert {
namespace {

// Each is above any real model. Together they keep sizes within 64 bits and dot products within 32.
constexpr size_t kMaxInputs = 1 << 16;
constexpr size_t kMaxOutputs = 1 << 22;
constexpr size_t kMaxRowBytes = 1 << 30;
constexpr size_t kMaxHeads = 1 << 10;
constexpr size_t kMaxHeadSize = 1 << 10;
constexpr size_t kMaxContext = 1 << 24;
constexpr size_t kMaxSequences = 1 << 12;
constexpr size_t kMaxExperts = 1 << 12;
constexpr size_t kMaxTop = 64;

/// Hands out a step's constants, each checked as it is used, and operands made from them.
class Shapes {
public:
  Shapes(Kernel kernel, const ParamsT &params) : kernel(kernel), params(params) {
    require(params.rows <= Rows::MAX && params.element <= Element::MAX,
            "has an unknown kind of row or element");
  }

  void require(bool holds, const char *otherwise) const {
    if (!holds)
      throw Error("{} {}", EnumNameKernel(kernel), otherwise);
  }
  size_t within(const char *name, size_t value, size_t limit) const {
    if (value < 1 || value > limit)
      throw Error("{} needs {} from 1 to {}, not {}", EnumNameKernel(kernel), name, limit, value);
    return value;
  }

  size_t inputs() const { return within("a width", params.width, kMaxInputs); }
  size_t outputs() const { return within("outputs", params.outputs, kMaxOutputs); }
  size_t heads() const { return within("heads", params.heads, kMaxHeads); }
  size_t kvHeads() const { return within("KV heads", params.kvHeads, kMaxHeads); }
  size_t headSize() const { return within("a head size", params.headSize, kMaxHeadSize); }
  size_t experts() const { return within("experts", params.experts, kMaxExperts); }
  size_t top() const { return within("experts a token", params.top, kMaxTop); }
  size_t neurons() const { return within("neurons", params.neurons, kMaxInputs); }
  SplitLayout split() const { return {neurons(), inputs()}; }
  int bits(int most) const { return static_cast<int>(within("bits", params.bits, most)); }
  SplitLayout base() const { return {neurons(), inputs(), bits(kMaxBaseBits)}; }

  Operand row(const char *name, Access access, Bytes bytes) const {
    return {name, access, bytes, params.rows};
  }
  Operand floats(const char *name, Access access, size_t count) const {
    return row(name, access, count * sizeof(float));
  }
  Operand in(size_t count, const char *name = "x") const {
    return floats(name, Access::Read, count);
  }
  Operand out(size_t count, const char *name = "y") const {
    return floats(name, Access::Write, count);
  }
  Operand rotated(Access access = Access::Read) const {
    return row("q", access, rotatedRowBytes(inputs()));
  }
  Operand routes(Access access = Access::Read, const char *name = "routes") const {
    return row(name, access, top() * sizeof(Route));
  }
  Operand critical(Access access) const {
    return row("critical", access, top() * split().chunks() * sizeof(CriticalBits));
  }

  static Operand weight(const char *name, Bytes bytes) { return {name, Access::Weight, bytes, {}}; }
  Operand plain(const char *name, size_t count) const {
    require(params.element != Element::I8, "needs weights of floats");
    return weight(name, count * elementBytes(params.element));
  }
  Operand normWeight() const { return weight("weight", inputs() * sizeof(float)); }
  Operand scales() const { return weight("scales", split().scaleIndex(experts()) * sizeof(float)); }
  Operand gateUp() const { return weight("gate_up", base().gateUpOffset(experts())); }
  Operand down() const { return weight("down", base().downOffset(experts())); }
  Operand residual() const {
    require(params.residualBits >= kMinResidualBits && params.residualBits <= kMaxResidualBits,
            "needs a residual of 2 to 4 bits");
    const SplitLayout layout(neurons(), inputs(), bits(kMaxBaseBits),
                             static_cast<int>(params.residualBits));
    return weight("residual", layout.residualOffset(experts()));
  }

  Operand residualGateUp() const {
    const auto width =
        static_cast<int>(within("residual bits", params.residualBits, kMaxResidualBits));
    return weight("gate_up", SplitLayout(neurons(), inputs(), width).gateUpOffset(experts()));
  }
  Operand wideDown() const {
    return weight("down",
                  SplitLayout(neurons(), inputs(), bits(kMaxWideBits)).downOffset(experts()));
  }

  Operand cache(Access access) const {
    require(params.element != Element::BF16, "needs a cache of F32, F16 or I8");
    const CacheLayout layout(kvHeads(), headSize(),
                             within("a context", params.context, kMaxContext),
                             params.element == Element::I8);
    const size_t elements = layout.head(within("sequences", params.sequences, kMaxSequences));
    return {"cache", access, elements * elementBytes(params.element), {}};
  }

private:
  Kernel kernel;
  const ParamsT &params;
};

} // namespace

std::vector<Operand> signature(Kernel kernel, const ParamsT &params) {
  const Shapes s(kernel, params);
  if (kernel == Kernel::Embed || kernel == Kernel::Angles || kernel == Kernel::Append ||
      kernel == Kernel::Attention)
    s.require(params.rows == Rows::Tokens, "works on tokens, not outputs");
  if (kernel == Kernel::Angles || kernel == Kernel::Rope)
    s.require(params.headSize % 2 == 0, "needs an even head size");

  switch (kernel) {
  case Kernel::Copy:
    s.require(s.within("a width", params.width, kMaxRowBytes) % 4 == 0, "moves whole words");
    return {s.row("x", Access::Read, params.width), s.row("y", Access::Write, params.width)};
  case Kernel::Embed:
    return {s.plain("table", s.outputs() * s.inputs()), s.out(s.inputs())};
  case Kernel::Pick:
    s.require(params.rows == Rows::Outputs, "gives outputs, not tokens");
    return {{"x", Access::Read, s.within("a width", params.width, kMaxOutputs) * sizeof(float),
             Rows::Tokens},
            s.out(params.width)};
  case Kernel::Scale:
    return {s.in(s.within("a width", params.width, kMaxOutputs)), s.out(params.width)};
  case Kernel::Add:
    return {s.in(s.within("a width", params.width, kMaxOutputs), "a"), s.in(params.width, "b"),
            s.out(params.width)};
  case Kernel::RmsNorm:
    return {s.in(s.inputs()), s.normWeight(), s.out(s.inputs())};
  case Kernel::Angles:
    return {s.out(s.headSize())};
  case Kernel::Rope:
    return {s.in(s.heads() * s.headSize()), s.in(s.headSize(), "angles"),
            s.out(s.heads() * s.headSize())};
  case Kernel::Append:
    return {s.in(s.kvHeads() * s.headSize(), "k"), s.in(s.kvHeads() * s.headSize(), "v"),
            s.cache(Access::Update)};
  case Kernel::Attention:
    s.require(s.heads() % s.kvHeads() == 0, "needs a whole number of heads for each KV head");
    return {s.in(s.heads() * s.headSize(), "q"), s.cache(Access::ReadCache),
            s.out(s.heads() * s.headSize())};
  case Kernel::Linear:
    return {s.in(s.inputs()), s.plain("matrix", s.outputs() * s.inputs()), s.out(s.outputs())};
  case Kernel::Route:
    s.require(s.top() <= s.experts(), "cannot choose more experts than there are");
    return {s.in(s.experts(), "logits"), s.routes(Access::Write)};
  case Kernel::Experts:
    return {s.in(s.inputs()),
            s.routes(),
            s.plain("gate_up", s.experts() * 2 * s.neurons() * s.inputs()),
            s.plain("down", s.experts() * s.inputs() * s.neurons()),
            s.floats("workspace", Access::Workspace, s.top() * s.neurons()),
            s.out(s.inputs())};
  case Kernel::Rotate:
    return {s.in(s.inputs()), s.rotated(Access::Write)};
  case Kernel::NormRotate:
    return {s.in(s.inputs()), s.normWeight(), s.rotated(Access::Write)};
  case Kernel::Unrotate:
    return {s.in(rotatedWidth(s.inputs())), s.out(s.inputs())};
  case Kernel::PackedLinear:
    return {
        s.rotated(),
        Shapes::weight("matrix", PackedMatrix(s.outputs(), s.inputs(), s.bits(kMaxBits)).bytes()),
        s.out(s.outputs())};
  case Kernel::RefineLogits:
    s.bits(kMaxBaseBits);
    return {s.rotated(), s.in(s.outputs()),
            Shapes::weight("residual", ResidualMatrix(s.outputs(), s.inputs()).bytes()),
            s.out(s.outputs())};
  case Kernel::PinnedGlu:
    return {s.in(s.inputs()), s.routes(),
            Shapes::weight("pinned", PinnedLayout{s.neurons(), s.inputs()}.bytes()),
            s.out(s.inputs())};
  case Kernel::SplitRoute:
    return {s.rotated(),
            s.routes(),
            s.scales(),
            s.gateUp(),
            s.out(s.top() * 2 * s.split().neurons, "au"),
            s.critical(Access::Write),
            s.out(s.top() * s.split().neurons, "h")};
  case Kernel::ResidualGlu:
    return {s.rotated(),
            s.routes(),
            s.in(s.top() * 2 * s.split().neurons, "au"),
            s.critical(Access::Read),
            s.scales(),
            s.residual(),
            s.out(s.top() * s.split().neurons, "h"),
            s.out(s.split().width)};
  case Kernel::BaseDown:
    return {s.in(s.top() * s.split().neurons, "h"), s.routes(), s.down(), s.out(s.split().width)};
  case Kernel::SplitExperts:
  case Kernel::RefinedExperts:
    return {s.rotated(),
            s.routes(),
            s.scales(),
            s.gateUp(),
            s.down(),
            s.residual(),
            s.floats("workspace", Access::Workspace, s.top() * 2 * s.split().neurons),
            s.out(s.split().width)};
  case Kernel::Arbitrate:
    s.require(params.rule <= Rule::MAX, "has an unknown rule");
    return {s.routes(), s.routes(Access::Write, "critical"), s.routes(Access::Write, "others")};
  case Kernel::BaseGateUp:
    return {s.rotated(), s.routes(), s.scales(), s.gateUp(),
            s.out(s.top() * 2 * s.split().neurons, "au")};
  case Kernel::BaseExperts:
    return {s.rotated(),
            s.routes(),
            s.scales(),
            s.gateUp(),
            s.down(),
            s.floats("workspace", Access::Workspace, s.top() * 2 * s.split().neurons),
            s.out(s.split().width)};
  case Kernel::CriticalExperts:
    return {s.rotated(),
            s.routes(),
            s.in(s.top() * 2 * s.split().neurons, "au"),
            s.scales(),
            s.residualGateUp(),
            s.wideDown(),
            s.floats("workspace", Access::Workspace, s.top() * 2 * s.split().neurons),
            s.out(s.split().width)};
  }
  throw Error("kernel {} is unknown", static_cast<int>(kernel));
}

} // namespace moert
