#include "tile/Dialect/Dialect.h"

using namespace mlir;
using namespace mlir::tile;

ThreadRange tile::threadsOf(Operation *op) {
  for (Region *region = op->getParentRegion(); region; region = region->getParentRegion()) {
    if (auto roles = dyn_cast<RolesOp>(region->getParentOp()))
      return {roles.getBegins()[region->getRegionNumber()],
              roles.getEnds()[region->getRegionNumber()]};
    if (auto kernel = dyn_cast<KernelOp>(region->getParentOp()))
      return {0, static_cast<int64_t>(kernel.getThreads())};
  }
  return {0, 1};
}

/// `(%i, %j) in`
static ParseResult parseIndices(OpAsmParser &parser, SmallVector<OpAsmParser::Argument> &indices) {
  if (parser.parseArgumentList(indices, AsmParser::Delimiter::Paren) || parser.parseKeyword("in"))
    return failure();
  for (OpAsmParser::Argument &index : indices)
    index.type = parser.getBuilder().getI32Type();
  return success();
}

static ParseResult parseBody(OpAsmParser &parser, OperationState &state,
                             ArrayRef<OpAsmParser::Argument> arguments) {
  Region *region = state.addRegion();
  if (parser.parseRegion(*region, arguments))
    return failure();
  if (region->empty())
    region->emplaceBlock();
  return success();
}

static LogicalResult verifyIndices(Operation *op, size_t count) {
  Block &body = op->getRegion(0).front();
  if (body.getNumArguments() != count ||
      !llvm::all_of(body.getArgumentTypes(), [](Type type) { return type.isInteger(32); }))
    return op->emitOpError("needs ") << count << " indices of type i32";
  return success();
}

ParseResult KernelOp::parse(OpAsmParser &parser, OperationState &result) {
  StringAttr name;
  IntegerAttr threads;
  SmallVector<OpAsmParser::Argument> indices;
  SmallVector<OpAsmParser::UnresolvedOperand> grid;
  Builder &builder = parser.getBuilder();
  return failure(
      parser.parseAttribute(name, "name", result.attributes) || parseIndices(parser, indices) ||
      parser.parseOperandList(grid, AsmParser::Delimiter::Paren) ||
      parser.resolveOperands(grid, builder.getI32Type(), result.operands) ||
      parser.parseKeyword("threads") ||
      parser.parseAttribute(threads, builder.getI64Type(), "threads", result.attributes) ||
      parser.parseOptionalAttrDictWithKeyword(result.attributes) ||
      parseBody(parser, result, indices));
}

void KernelOp::print(OpAsmPrinter &printer) {
  printer << " " << getNameAttr() << " (" << getBody()->getArguments() << ") in (" << getGrid()
          << ") threads " << getThreads();
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs(), {"name", "threads"});
  printer << " ";
  printer.printRegion(getBodyRegion(), /*printEntryBlockArgs=*/false);
}

void KernelOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  for (auto [index, name] : llvm::zip(region.getArguments(), std::array{"bx", "by", "bz"}))
    setName(index, name);
}

LogicalResult KernelOp::verify() {
  if (getGrid().size() != 3)
    return emitOpError("needs a grid of three dimensions");
  if (!isa<func::FuncOp>((*this)->getParentOp()))
    return emitOpError("must stand directly in a function");
  constexpr int64_t kLargestCluster = 8;
  auto isOutOfRange = [](int64_t blocks) { return blocks < 1 || blocks > kLargestCluster; };
  if (getCluster() && (getCluster()->size() != 3 || llvm::any_of(*getCluster(), isOutOfRange) ||
                       isOutOfRange(getClusterSize())))
    return emitOpError("needs a cluster of three dimensions, with 1 to 8 blocks");
  if (getClusterSize() > 1 && getRasterGroup())
    return emitOpError("cannot visit a grid of clusters in raster groups");
  if (getPersistent() && (getRasterGroup() || !llvm::all_of(getGrid().drop_front(), isOneInteger)))
    return emitOpError("can be persistent only with a plain grid of one dimension");
  return verifyIndices(*this, 3);
}

void ParallelOp::build(OpBuilder &builder, OperationState &state, ArrayRef<int64_t> extents,
                       ValueRange dynamic) {
  build(builder, state, extents, dynamic, LayoutAttr(), IntegerAttr(), EngineAttr(), EvictionAttr(),
        PinAttr());
  Block &body = state.regions.front()->emplaceBlock();
  for (size_t dim = 0; dim < extents.size(); ++dim)
    body.addArgument(builder.getI32Type(), state.location);
}

ParseResult ParallelOp::parse(OpAsmParser &parser, OperationState &result) {
  SmallVector<OpAsmParser::Argument> indices;
  SmallVector<OpAsmParser::UnresolvedOperand> dynamic;
  DenseI64ArrayAttr extents;
  if (parseIndices(parser, indices) ||
      parseDynamicIndexList(parser, dynamic, extents, nullptr, AsmParser::Delimiter::Paren) ||
      parser.resolveOperands(dynamic, parser.getBuilder().getI32Type(), result.operands) ||
      parser.parseOptionalAttrDictWithKeyword(result.attributes))
    return failure();
  result.addAttribute("extents", extents);
  return parseBody(parser, result, indices);
}

void ParallelOp::print(OpAsmPrinter &printer) {
  printer << " (" << getIndices() << ") in ";
  printDynamicIndexList(printer, *this, getDynamicExtents(), getExtents(), TypeRange(),
                        AsmParser::Delimiter::Paren);
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs(), {"extents"});
  printer << " ";
  printer.printRegion(getBodyRegion(), /*printEntryBlockArgs=*/false);
}

void ParallelOp::getAsmBlockArgumentNames(Region &region, OpAsmSetValueNameFn setName) {
  for (auto [index, name] : llvm::zip(region.getArguments(), std::array{"i", "j", "k"}))
    setName(index, name);
}

LogicalResult ParallelOp::verify() {
  if (llvm::count_if(getExtents(), ShapedType::isDynamic) !=
      static_cast<int64_t>(getDynamicExtents().size()))
    return emitOpError("needs one operand for each dynamic extent");
  if (llvm::any_of(getExtents(), [](int64_t n) {
        return ShapedType::isStatic(n) && (n < 1 || !llvm::isInt<32>(n));
      }))
    return emitOpError("needs positive static extents that fit 32 bits");
  if (LayoutAttr layout = getLayoutAttr()) {
    if (!layout.getValue().covers(getExtents()))
      return emitOpError("has a layout that does not give every iteration one place");
    if (layout.getValue().numThreads() != threadsOf(*this).size())
      return emitOpError("has a layout for ")
             << layout.getValue().numThreads() << " threads, but is run by "
             << threadsOf(*this).size();
  }
  WalkResult nested = getBody()->walk([&](Operation *op) {
    if (participantsOf(op) == Participants::Each && !usesTma(op) &&
        !llvm::is_contained({SyncScope::Block, SyncScope::Cluster}, syncScopeOf(op)))
      return WalkResult::advance();
    op->emitOpError("needs all the threads, so it cannot stand in a parallel loop");
    return WalkResult::interrupt();
  });
  return failure(nested.wasInterrupted() || failed(verifyIndices(*this, getExtents().size())));
}

void RolesOp::build(OpBuilder &builder, OperationState &state,
                    ArrayRef<std::pair<int64_t, int64_t>> ranges, ArrayRef<int64_t> registers) {
  SmallVector<int64_t> budgets(registers);
  budgets.resize(ranges.size());
  build(builder, state, llvm::to_vector(llvm::make_first_range(ranges)),
        llvm::to_vector(llvm::make_second_range(ranges)), budgets, ranges.size());
  for (auto &role : state.regions)
    role->emplaceBlock();
}

ParseResult RolesOp::parse(OpAsmParser &parser, OperationState &result) {
  SmallVector<int64_t> begins, ends, registers;
  while (succeeded(parser.parseOptionalKeyword("threads"))) {
    if (parser.parseLSquare() || parser.parseInteger(begins.emplace_back()) ||
        parser.parseComma() || parser.parseInteger(ends.emplace_back()) || parser.parseRParen())
      return failure();
    registers.push_back(0);
    if ((succeeded(parser.parseOptionalKeyword("registers")) &&
         parser.parseInteger(registers.back())) ||
        parseBody(parser, result, {}))
      return failure();
  }
  Builder &builder = parser.getBuilder();
  result.addAttribute("begins", builder.getDenseI64ArrayAttr(begins));
  result.addAttribute("ends", builder.getDenseI64ArrayAttr(ends));
  result.addAttribute("registers", builder.getDenseI64ArrayAttr(registers));
  return success();
}

void RolesOp::print(OpAsmPrinter &printer) {
  for (auto [begin, end, registers, region] :
       llvm::zip(getBegins(), getEnds(), getRegisters(), getRoles())) {
    printer << " threads [" << begin << ", " << end << ") ";
    if (registers)
      printer << "registers " << registers << " ";
    printer.printRegion(region);
  }
}

LogicalResult RolesOp::verify() {
  size_t count = getRoles().size();
  if (getBegins().size() != count || getEnds().size() != count || getRegisters().size() != count)
    return emitOpError("needs a thread range and a register count for each role");
  ThreadRange outer = threadsOf(*this);
  for (size_t role = 0; role < count; ++role) {
    int64_t begin = getBegins()[role], end = getEnds()[role];
    if (begin < outer.begin || end > outer.end || begin >= end)
      return emitOpError("has a role outside the threads [")
             << outer.begin << ", " << outer.end << ") that reach it";
    if (begin % 32 != 0 || end % 32 != 0)
      return emitOpError("has a role that cuts through a warp");
    for (size_t other = 0; other < role; ++other)
      if (begin < getEnds()[other] && getBegins()[other] < end)
        return emitOpError("has overlapping roles");
  }
  return success();
}
