// The syntax of sb.op, which mirrors a Python call.

#include "sb/Dialect/Ops.h"

using namespace mlir;
using namespace sb;

namespace {
/// Reads `(%a, _, [%b, %c], dim = 1)`.
struct ArgumentParser {
  OpAsmParser &parser;
  SmallVector<OpAsmParser::UnresolvedOperand> inputs;
  SmallVector<int32_t> positions;
  NamedAttrList keywords;
  int32_t slot = 0;

  ParseResult parseAll() {
    return parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Paren,
                                          [&] { return parseArgument(); });
  }

  ParseResult parseArgument() {
    StringRef keyword;
    if (succeeded(parser.parseOptionalKeyword(&keyword))) {
      if (keyword != "_")
        return parseKeywordValue(keyword);
    } else if (succeeded(parser.parseOptionalLSquare())) {
      if (parseList())
        return failure();
    } else if (parseInput(-1)) {
      return failure();
    }
    ++slot;
    return success();
  }

  ParseResult parseKeywordValue(StringRef keyword) {
    if (keywords.get(keyword))
      return parser.emitError(parser.getCurrentLocation())
             << "repeats the argument '" << keyword << "'";
    Attribute value;
    return failure(parser.parseEqual() ||
                   parser.parseAttribute(value, keyword, keywords));
  }

  ParseResult parseList() {
    int32_t element = -1;
    auto parseElement = [&]() -> ParseResult {
      ++element;
      return succeeded(parser.parseOptionalKeyword("_")) ? success()
                                                         : parseInput(element);
    };
    return failure(parser.parseCommaSeparatedList(parseElement) ||
                   parser.parseRSquare());
  }

  ParseResult parseInput(int32_t element) {
    positions.append({slot, element});
    return parser.parseOperand(inputs.emplace_back());
  }
};
} // namespace

static ParseResult parseModifiers(OpAsmParser &parser,
                                  AtenOp::Properties &properties) {
  Builder &builder = parser.getBuilder();
  if (succeeded(parser.parseOptionalKeyword("part")))
    properties.part = builder.getUnitAttr();
  if (succeeded(parser.parseOptionalKeyword("no_grad"))) {
    properties.no_grad = UnknownLoc::get(builder.getContext());
    if (succeeded(parser.parseOptionalLParen()) &&
        (parser.parseAttribute(properties.no_grad) || parser.parseRParen()))
      return failure();
  }
  if (succeeded(parser.parseOptionalKeyword("in"))) {
    std::string path;
    if (parser.parseString(&path))
      return failure();
    properties.module = builder.getStringAttr(path);
    if (succeeded(parser.parseOptionalKeyword("eval")))
      properties.eval = builder.getUnitAttr();
  }
  return success();
}

ParseResult AtenOp::parse(OpAsmParser &parser, OperationState &result) {
  Properties &properties = result.getOrAddProperties<Properties>();
  std::string callee;
  ArgumentParser arguments{parser};
  SmallVector<OpAsmParser::UnresolvedOperand> parts;
  FunctionType type;
  SMLoc where = parser.getCurrentLocation();
  if (parser.parseString(&callee) || arguments.parseAll() ||
      (succeeded(parser.parseOptionalKeyword("parts")) &&
       parser.parseOperandList(parts, OpAsmParser::Delimiter::Paren)) ||
      parseModifiers(parser, properties) ||
      parser.parseOptionalAttrDict(result.attributes) ||
      failed(verifyInherentAttrs(result.name, result.attributes,
                                 [&] { return parser.emitError(where); })) ||
      parser.parseColonType(type) ||
      parser.resolveOperands(arguments.inputs, type.getInputs(), where,
                             result.operands) ||
      (!parts.empty() && parser.resolveOperands(parts, type.getResults(), where,
                                                result.operands)))
    return failure();

  Builder &builder = parser.getBuilder();
  properties.callee = builder.getStringAttr(callee);
  properties.positions = builder.getDenseI32ArrayAttr(arguments.positions);
  properties.keywords = arguments.keywords.getDictionary(builder.getContext());
  properties.operandSegmentSizes = {
      static_cast<int32_t>(arguments.inputs.size()),
      static_cast<int32_t>(parts.size())};
  result.addTypes(type.getResults());
  return success();
}

/// Leaves out the types that the parser assumes anyway.
static void printKeywordValue(OpAsmPrinter &printer, Attribute value) {
  auto integer = dyn_cast<IntegerAttr>(value);
  auto number = dyn_cast<FloatAttr>(value);
  if (integer && integer.getType().isSignlessInteger(64)) {
    printer << integer.getInt();
  } else if (number && number.getType().isF64()) {
    std::string text;
    llvm::raw_string_ostream(text) << value;
    // Hexadecimal floats, such as infinities, would read back as integers.
    bool hexadecimal = StringRef(text).starts_with("0x");
    printer << (hexadecimal ? text : StringRef(text).split(' ').first);
  } else {
    printer.printAttribute(value);
  }
}

static void printArguments(OpAsmPrinter &printer, AtenOp op) {
  llvm::ListSeparator comma;
  ValueRange inputs = op.getInputs();
  for (unsigned index = 0, slot = 0; index < inputs.size(); ++slot) {
    printer << StringRef(comma);
    if (op.getSlot(index) != slot) {
      printer << "_";
    } else if (op.getElement(index) < 0) {
      printer << inputs[index++];
    } else {
      for (int element = 0; index < inputs.size() && op.getSlot(index) == slot;
           ++element) {
        printer << (element ? ", " : "[");
        if (op.getElement(index) == element)
          printer << inputs[index++];
        else
          printer << "_";
      }
      printer << "]";
    }
  }
  for (NamedAttribute keyword : op.getKeywords()) {
    printer << StringRef(comma) << keyword.getName().getValue() << " = ";
    printKeywordValue(printer, keyword.getValue());
  }
}

void AtenOp::print(OpAsmPrinter &printer) {
  printer << " " << getCalleeAttr() << "(";
  printArguments(printer, *this);
  printer << ")";
  if (!getParts().empty())
    printer << " parts(" << getParts() << ")";
  if (getPart())
    printer << " part";
  if (LocationAttr scope = getNoGradAttr()) {
    printer << " no_grad";
    if (!isa<UnknownLoc>(scope))
      printer << "(" << scope << ")";
  }
  if (getModule())
    printer << " in " << getModuleAttr() << (getEval() ? " eval" : "");
  printer.printOptionalAttrDict((*this)->getAttrs(),
                                {"callee", "positions", "keywords", "part",
                                 "no_grad", "module", "eval",
                                 "operandSegmentSizes"});
  printer << " : ";
  printer.printFunctionalType(getInputs().getTypes(), getResultTypes());
}
