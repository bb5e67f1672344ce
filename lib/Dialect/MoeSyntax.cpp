// The `moe` dialect's generated code, and the assembly that ODS cannot declare.
#include "moec/Dialect/Moe.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/DialectImplementation.h>

#include <charconv>

using namespace mlir;

namespace moec::moe {
namespace {

ParseResult parseRows(AsmParser &parser, moert::Rows &rows) {
  StringRef keyword;
  if (parser.parseKeyword(&keyword))
    return failure();
  const std::optional<moert::Rows> named = enumNamed<moert::Rows>(keyword);
  if (!named)
    return parser.emitError(parser.getCurrentLocation(), "rows are tokens or outputs, not ")
           << keyword;
  rows = *named;
  return success();
}

void printRows(AsmPrinter &printer, moert::Rows rows) { printer << keywordOf(rows); }

/// Unlike MLIR's own floats, a number may be whole, or inf.
ParseResult parseNumber(OpAsmParser &parser, FloatAttr &number) {
  const bool negative = succeeded(parser.parseOptionalMinus());
  double value = std::numeric_limits<double>::infinity();
  uint64_t whole = 0;
  if (const OptionalParseResult parsed = parser.parseOptionalInteger(whole); parsed.has_value()) {
    if (failed(*parsed))
      return failure();
    value = static_cast<double>(whole);
  } else if (failed(parser.parseOptionalKeyword("inf")) && parser.parseFloat(value)) {
    return failure();
  }
  number = parser.getBuilder().getF32FloatAttr(static_cast<float>(negative ? -value : value));
  return success();
}

/// The shortest text that gives the same float again, by way of the parser's double.
void printNumber(OpAsmPrinter &printer, Operation *, FloatAttr number) {
  const float value = number.getValue().convertToFloat();
  std::string text = fmt::to_string(value);
  double parsed = 0;
  std::from_chars(text.data(), text.data() + text.size(), parsed);
  if (static_cast<float>(parsed) != value)
    text = fmt::to_string(static_cast<double>(value));
  // MLIR's lexer wants a point before an exponent.
  if (const size_t exponent = text.find('e'); exponent != text.npos && text.find('.') == text.npos)
    text.insert(exponent, ".0");
  printer << text;
}

} // namespace

// %y = moe.layer %x = %input : <tokens x 1024> { ... }
ParseResult LayerOp::parse(OpAsmParser &parser, OperationState &result) {
  OpAsmParser::Argument inner;
  OpAsmParser::UnresolvedOperand input;
  FloatsType type;
  if (parser.parseArgument(inner) || parser.parseEqual() || parser.parseOperand(input) ||
      parser.parseColon() || parser.parseCustomTypeWithFallback(type) ||
      parser.resolveOperand(input, type, result.operands))
    return failure();
  inner.type = type;
  result.addTypes(type);
  return parser.parseRegion(*result.addRegion(), inner);
}

void LayerOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getBody()->getArgument(0) << " = " << getX() << " : ";
  printer.printStrippedAttrOrType(getX().getType());
  printer << ' ';
  printer.printRegion(getRegion(), /*printEntryBlockArgs=*/false);
}

void LayerOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setNameFn) {
  for (const Value argument : region.getArguments())
    setNameFn(argument, "x");
}

} // namespace moec::moe

#include "MoeDialect.cpp.inc"
#include "MoeInterfaces.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "MoeTypes.cpp.inc"
#define GET_OP_CLASSES
#include "MoeOps.cpp.inc"

void moec::moe::MoeDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "MoeTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "MoeOps.cpp.inc"
      >();
}
