// The generated op definitions, and the syntax that they share.

#include "tile/Dialect/Dialect.h"

using namespace mlir;
using namespace mlir::tile;

/// `[%i, %j : i64]`: a coordinate is an i32 unless it says otherwise.
static ParseResult parseSizes(OpAsmParser &parser,
                              SmallVectorImpl<OpAsmParser::UnresolvedOperand> &operands,
                              SmallVectorImpl<Type> &types,
                              AsmParser::Delimiter delimiter = AsmParser::Delimiter::None) {
  return parser.parseCommaSeparatedList(delimiter, [&] {
    types.push_back(parser.getBuilder().getI32Type());
    return failure(parser.parseOperand(operands.emplace_back()) ||
                   (succeeded(parser.parseOptionalColon()) && parser.parseType(types.back())));
  });
}

static void printSizes(OpAsmPrinter &printer, Operation *, OperandRange operands, TypeRange) {
  llvm::interleaveComma(operands, printer, [&](Value value) {
    printer << value;
    if (!value.getType().isInteger(32))
      printer << " : " << value.getType();
  });
}

static ParseResult parseCoordinates(OpAsmParser &parser,
                                    SmallVectorImpl<OpAsmParser::UnresolvedOperand> &operands,
                                    SmallVectorImpl<Type> &types) {
  return parseSizes(parser, operands, types, AsmParser::Delimiter::Square);
}

static void printCoordinates(OpAsmPrinter &printer, Operation *op, OperandRange operands,
                             TypeRange types) {
  printer << "[";
  printSizes(printer, op, operands, types);
  printer << "]";
}

/// `[0, 128), [128, 256)`
static ParseResult parseThreadRanges(OpAsmParser &parser, DenseI64ArrayAttr &attribute) {
  SmallVector<int64_t> bounds;
  ParseResult result = parser.parseCommaSeparatedList([&] {
    return failure(parser.parseLSquare() || parser.parseInteger(bounds.emplace_back()) ||
                   parser.parseComma() || parser.parseInteger(bounds.emplace_back()) ||
                   parser.parseRParen());
  });
  attribute = parser.getBuilder().getDenseI64ArrayAttr(bounds);
  return result;
}

static void printThreadRanges(OpAsmPrinter &printer, Operation *, DenseI64ArrayAttr bounds) {
  for (int64_t next = 0; next + 1 < bounds.size(); next += 2)
    printer << (next == 0 ? "[" : ", [") << bounds[next] << ", " << bounds[next + 1] << ")";
}

/// `into %slot { ... }`, or only the braces.
static ParseResult parseSlotRegion(OpAsmParser &parser, Region &region) {
  SmallVector<OpAsmParser::Argument> slots;
  Type type = SlotType::get(parser.getContext());
  if (succeeded(parser.parseOptionalKeyword("into"))) {
    if (parser.parseArgument(slots.emplace_back()))
      return failure();
    slots.front().type = type;
  }
  Location loc = parser.getEncodedSourceLoc(parser.getCurrentLocation());
  if (parser.parseRegion(region, slots))
    return failure();
  if (region.empty())
    region.emplaceBlock();
  if (region.getNumArguments() == 0)
    region.addArgument(type, loc);
  return success();
}

static void printSlotRegion(OpAsmPrinter &printer, Operation *, Region &region) {
  if (!region.getArgument(0).use_empty())
    printer << "into " << region.getArgument(0) << " ";
  printer.printRegion(region, /*printEntryBlockArgs=*/false);
}

/// Nothing for a slot, and ` : i32` for an index.
static ParseResult parseSlotType(OpAsmParser &parser, Type &type) {
  type = SlotType::get(parser.getContext());
  return failure(succeeded(parser.parseOptionalColon()) && parser.parseType(type));
}

static void printSlotType(OpAsmPrinter &printer, Operation *, Type type) {
  if (!isa<SlotType>(type))
    printer << " : " << type;
}

#define GET_OP_CLASSES
#include "tile/Dialect/Ops.cpp.inc"
