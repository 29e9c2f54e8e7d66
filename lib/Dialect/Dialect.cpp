// The dialect, its attributes and its types.

#include "tile/Dialect/Dialect.h"

using namespace mlir;
using namespace mlir::tile;

#include "tile/Dialect/Dialect.cpp.inc"
#include "tile/Dialect/Enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "tile/Dialect/Attributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "tile/Dialect/Types.cpp.inc"

namespace {
struct LayoutAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attr, raw_ostream &os) const override {
    if (!isa<LayoutAttr>(attr))
      return AliasResult::NoAlias;
    os << "layout";
    return AliasResult::FinalAlias;
  }
};
} // namespace

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "tile/Dialect/Attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "tile/Dialect/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "tile/Dialect/Ops.cpp.inc"
      >();
  addInterfaces<LayoutAliases>();
}

Operation *TileDialect::materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                            Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

Type tile::getValueType(Type shaped) {
  Type element = isa<VectorType>(shaped) ? shaped : getElementTypeOrSelf(shaped);
  if (auto vector = dyn_cast<VectorType>(element))
    return vector.clone(getValueType(vector.getElementType()));
  if (element.isUnsignedInteger())
    return IntegerType::get(element.getContext(), element.getIntOrFloatBitWidth());
  return element;
}

int64_t tile::bytesOf(Type type) {
  if (auto vector = dyn_cast<VectorType>(type))
    return vector.getNumElements() * bytesOf(vector.getElementType());
  return type.isIntOrFloat() ? llvm::divideCeil(type.getIntOrFloatBitWidth(), 8) : 8;
}

unsigned tile::widestSwizzle(ArrayRef<int64_t> shape, Type elementType) {
  // The pattern repeats every eight rows, and each atom column must start where it starts.
  if (shape.size() < 2 || shape[shape.size() - 2] % 8 != 0)
    return 0;
  int64_t width = std::gcd<int64_t>(shape.back() * bytesOf(elementType), 128);
  return width >= 32 ? width : 0;
}

bool tile::hasOption(Operation *op, StringRef name) {
  auto module = isa<ModuleOp>(op) ? cast<ModuleOp>(op) : op->getParentOfType<ModuleOp>();
  auto options = module->getAttrOfType<DictionaryAttr>(kOptionsAttr);
  return options && options.contains(name);
}

LogicalResult WindowAttr::verify(function_ref<InFlightDiagnostic()> emitError, int64_t size,
                                 int64_t stride, int64_t dilation, int64_t pad) {
  if (size < 1 || stride < 1 || dilation < 1 || pad < 0)
    return emitError()
           << "a window needs a positive size, stride and dilation, and no negative pad";
  return success();
}

static ParseResult parseDigits(AsmParser &parser, StringRef owner, SmallVector<Digit> &digits) {
  auto parseDigit = [&]() -> ParseResult {
    StringRef name;
    Digit digit = Digit::copies(1);
    SMLoc loc = parser.getCurrentLocation();
    if (parser.parseKeyword(&name) || parser.parseLParen() || parser.parseInteger(digit.radix))
      return failure();
    if (name != "copies") {
      if (!name.consume_front("d") || name.getAsInteger(10, digit.dim))
        return parser.emitError(loc, "expected 'copies' or a dimension such as 'd0'");
      if (parser.parseComma() || parser.parseInteger(digit.weight))
        return failure();
    }
    if (digit.radix < 1 || (!digit.isCopies() && digit.weight < 1))
      return parser.emitError(loc, "a digit's radix and weight must be positive");
    digits.push_back(digit);
    return parser.parseRParen();
  };
  return failure(parser.parseKeyword(owner) || parser.parseEqual() ||
                 parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseDigit));
}

static void printDigits(AsmPrinter &printer, StringRef owner, ArrayRef<Digit> digits) {
  printer << owner << " = [";
  llvm::interleaveComma(digits, printer, [&](const Digit &digit) {
    if (digit.isCopies())
      printer << "copies(" << digit.radix << ")";
    else
      printer << "d" << digit.dim << "(" << digit.radix << ", " << digit.weight << ")";
  });
  printer << "]";
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  SmallVector<Digit> registers, threads;
  if (parser.parseLess() || parseDigits(parser, "registers", registers) || parser.parseComma() ||
      parseDigits(parser, "threads", threads) || parser.parseGreater())
    return {};
  return get(parser.getContext(), Layout(registers, threads));
}

void LayoutAttr::print(AsmPrinter &printer) const {
  printer << "<";
  printDigits(printer, "registers", getValue().registers());
  printer << ", ";
  printDigits(printer, "threads", getValue().threads());
  printer << ">";
}

static ParseResult parseShape(AsmParser &parser, SmallVector<int64_t> &shape, Type &element) {
  return failure(parser.parseLess() || parser.parseDimensionList(shape, /*allowDynamic=*/false) ||
                 parser.parseType(element));
}

static void printShape(AsmPrinter &printer, ArrayRef<int64_t> shape, Type element) {
  printer << "<";
  for (int64_t extent : shape)
    printer << extent << "x";
  printer << element;
}

Type FragmentType::parse(AsmParser &parser) {
  SmallVector<int64_t> shape;
  Type element;
  LayoutAttr layout;
  SMLoc loc = parser.getCurrentLocation();
  if (parseShape(parser, shape, element) ||
      (succeeded(parser.parseOptionalComma()) && parser.parseAttribute(layout)) ||
      parser.parseGreater())
    return {};
  return parser.getChecked<FragmentType>(loc, parser.getContext(), shape, element, layout);
}

void FragmentType::print(AsmPrinter &printer) const {
  printShape(printer, getShape(), getElementType());
  if (getLayout())
    printer << ", " << getLayout();
  printer << ">";
}

LogicalResult FragmentType::verify(function_ref<InFlightDiagnostic()> emitError,
                                   ArrayRef<int64_t> shape, Type elementType, LayoutAttr layout) {
  if (!elementType.isIntOrFloat() && !isa<VectorType>(elementType))
    return emitError() << "a fragment holds integers, floats or vectors, not " << elementType;
  if (layout && !layout.getValue().covers(shape))
    return emitError() << "the layout does not give every element of the fragment one place";
  return success();
}

Type RegionType::parse(AsmParser &parser) {
  SmallVector<int64_t> shape;
  Type element;
  if (parseShape(parser, shape, element) || parser.parseGreater())
    return {};
  return get(parser.getContext(), shape, element);
}

void RegionType::print(AsmPrinter &printer) const {
  printShape(printer, getShape(), getElementType());
  printer << ">";
}
