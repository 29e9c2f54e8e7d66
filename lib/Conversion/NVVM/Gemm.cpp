// Gemms as mma.sync or wgmma. The latter is inline PTX because `nvvm.wgmma.mma_async` takes A only
// from shared memory, and its wait op cannot hold the accumulator back.

#include "tile/Conversion/NVVM/NvvmEmitter.h"

namespace mlir::tile {

static int64_t extentAcross(GemmOp gemm, Operand which) {
  return which == Operand::A ? gemm.getM() : gemm.getN();
}

Address NvvmEmitter::operandAddress(GemmOp gemm, Operand which, OperandPosition position) {
  Window window = Window::of(operandOf(gemm, which));
  locate(gemm, window.buffer);
  return addressOf(
      window.buffer,
      indicesAt(window, inStoredOrder(gemm, which, position.across, position.depth), uniform),
      uniform);
}

/// Whether every block of the operand is eight aligned rows of 16 bytes.
static bool suitsLdmatrix(GemmOp gemm, Operand which, IntegerFacts &facts) {
  Window window = Window::of(operandOf(gemm, which));
  int64_t perRow = 16 / elementBytes(window.buffer);
  auto multiples = facts.multiplesOf(window.origin);
  multiples[window.dims[0]] = 1;
  return perRow >= 4 && window.dims[1] + 1 == static_cast<int64_t>(multiples.size()) &&
         facts.isAlignedRun(window.buffer, multiples, perRow) &&
         (isKMajor(gemm, which) || (perRow == 8 && extentAcross(gemm, which) % 8 == 0));
}

Value NvvmEmitter::opaqueZero() { return b.mul(laneIndex(), parameter(0, b.getI32Type())); }

Value NvvmEmitter::metadataWord(GemmOp gemm, int64_t row, int64_t k) {
  Value metadata = gemm.getMetadata();
  int64_t first = layoutOf(metadata)->registerOf({row, k / (4 * gemm.getSparseGroup())});
  return bitcast(pack({readRegister(metadata, first), readRegister(metadata, first + 1)}),
                 b.getI32Type());
}

SmallVector<Value> NvvmEmitter::operandWords(GemmOp gemm, Operand which, Value across,
                                             ArrayRef<std::pair<int64_t, int64_t>> blocks) {
  Value operand = operandOf(gemm, which), lane = laneIndex();
  int64_t perWord = elementsInWord(gemm), extent = extentAcross(gemm, which),
          depth = storedDepth(gemm, which);
  WarpTiles tiles = warpTiles(gemm, gemm.getMmaAttr());
  int64_t reach = which == Operand::A ? 16 * tiles.rows * gemm.getMmaAttr().getWarpsM()
                                      : 8 * tiles.columns * gemm.getMmaAttr().getWarpsN();
  // Results past the tile are never used, so their operands may be any that exist.
  auto clamp = [&](Value index, int64_t last) {
    return reach > extent ? b.min(index, b.i32(last)) : index;
  };
  bool isShared = spaceOf(operand) == Space::Shared;

  if (isShared && blocks.back().second + 4 * perWord <= depth &&
      suitsLdmatrix(gemm, which, facts)) {
    // Lanes 8i to 8i + 7 give the rows of block i, and the blocks step evenly in each bit of i.
    Value row = b.rem(lane, 8), k = b.i32(0);
    bool transposed = !isKMajor(gemm, which);
    (transposed ? k : across) = transposed ? row : b.add(across, row);
    for (size_t bit = 1; bit < blocks.size(); bit *= 2) {
      Value isSet = b.rem(b.div(lane, 8 * static_cast<int64_t>(bit)), 2);
      across = b.add(across, b.mul(isSet, blocks[bit].first - blocks[0].first));
      k = b.add(k, b.mul(isSet, blocks[bit].second - blocks[0].second));
    }
    across = clamp(addExactly(across, b.i32(blocks[0].first)), extent - (transposed ? 8 : 1));
    Value pointer =
        pointerTo(operandAddress(gemm, which, {across, addExactly(k, b.i32(blocks[0].second))}));
    return loadMatrices(pointer, static_cast<int64_t>(blocks.size()), transposed);
  }

  Value laneDepth = b.mul(b.rem(lane, 4), perWord);
  Type element = storedType(operand);
  Value zero = needsOpaqueZero(gemm) ? opaqueZero() : b.i32(0);
  return llvm::map_to_vector(blocks, [&](std::pair<int64_t, int64_t> block) {
    SmallVector<Value> elements;
    for (int64_t k = block.second; k < block.second + perWord; ++k) {
      // A depth past K must count as zero.
      Value isReal = k + 3 * perWord < depth ? Value() : b.less(laneDepth, depth - k);
      if (isShared) {
        Value row =
            clamp(addExactly(b.add(across, b.div(lane, 4)), b.i32(block.first)), extent - 1);
        Value pointer =
            pointerTo(operandAddress(gemm, which, {row, addExactly(laneDepth, b.i32(k))}));
        elements.push_back(emitLoad({operand, pointer, isReal}, b.zero(element)));
      } else {
        int64_t reg = layoutOf(operand)->registerOf(inStoredOrder(gemm, which, block.first, k));
        elements.push_back(b.select(isReal, readRegister(operand, reg), b.zero(element)));
      }
    }
    if (element.isF64())
      return elements.front();
    return b.createOrFold<arith::OrIOp>(bitcast(pack(elements), b.getI32Type()), zero);
  });
}

/// The depths in the operand at which the blocks of the instruction at depth `k` start.
static SmallVector<int64_t> blockDepths(GemmOp gemm, Operand which, int64_t k) {
  int64_t depth = mmaDepth(gemm, gemm.getMmaAttr().getKind());
  // A sparse instruction takes as much of A as a dense one, and twice as much of B.
  if (which == Operand::A)
    k /= gemm.getSparsity();
  else
    depth *= gemm.getSparsity();
  SmallVector<int64_t> depths;
  for (int64_t offset = 0; offset < depth; offset += 4 * elementsInWord(gemm))
    depths.push_back(k + offset);
  return depths;
}

/// The blocks of A that one instruction takes, in the order of its registers.
static SmallVector<std::pair<int64_t, int64_t>> blocksOfA(GemmOp gemm, int64_t row, int64_t k) {
  SmallVector<std::pair<int64_t, int64_t>> blocks;
  for (int64_t depth : blockDepths(gemm, Operand::A, k))
    blocks.append({{row, depth}, {row + 8, depth}});
  return blocks;
}

void NvvmEmitter::emitWarpGemm(GemmOp gemm) {
  MmaAttr mma = gemm.getMmaAttr();
  WarpTiles tiles = warpTiles(gemm, mma);
  Value c = gemm.getC(), warp = b.div(threadWithin(gemm), chip.warpSize);
  Value firstRow = b.mul(b.rem(warp, mma.getWarpsM()), 16);
  Value firstColumn =
      b.mul(b.rem(b.div(warp, mma.getWarpsM()), mma.getWarpsN()), 8 * tiles.columns);
  if (gemm.getClear()) {
    Value clear = valueOf(gemm.getClear(), uniform), zero = b.zero(mmaAccumulatorType(gemm));
    for (int64_t reg = 0; reg < layoutOf(c)->numRegisters(); ++reg)
      writeRegister(c, reg, b.select(clear, zero, readRegister(c, reg)));
  }

  const MatrixInstruction &form = *instructionFor(gemm, MmaKind::Warp);
  int64_t step = form.k * gemm.getSparsity();
  std::string instruction = llvm::formatv(
      "mma{0}.sync.aligned.m{1}n{2}k{3}.row.col.{4}.{5}.{5}.{4} ", gemm.getMetadata() ? ".sp" : "",
      form.m, form.n, step, formatName(form.sums), formatName(form.operands));
  Value metadata;
  auto issue = [&](ArrayRef<Value> wordsOfA, ArrayRef<Value> wordsOfB, ArrayRef<Value> onto) {
    InlinePtx ptx(b);
    std::string sums =
        InlinePtx::list(llvm::map_to_vector(onto, [&](Value sum) { return ptx.update(sum); }));
    std::string lhs = ptx.inputs(wordsOfA), rhs = ptx.inputs(wordsOfB);
    std::string sparsity = metadata ? ", " + ptx.input(metadata) + ", 0" : "";
    return llvm::to_vector(
        ptx.emit(instruction + sums + ", " + lhs + ", " + rhs + ", " + sums + sparsity + ";"));
  };
  auto multiply = [&](ArrayRef<Value> wordsOfA, ArrayRef<Value> wordsOfB, ArrayRef<Value> onto) {
    if (form.m == 16)
      return issue(wordsOfA, wordsOfB, onto);
    // An instruction of eight rows takes one word of A, and gives half of the tile's sums.
    auto sums = issue(wordsOfA.front(), wordsOfB, onto.take_front(2));
    llvm::append_range(sums, issue(wordsOfA.back(), wordsOfB, onto.take_back(2)));
    return sums;
  };
  bool isSplit = precisionOf(gemm) == Precision::Tf32x3;
  // Leaves the high parts in `words`, and gives the low ones.
  auto split = [&](SmallVector<Value> &words) {
    SmallVector<Value> lows;
    for (Value &word : MutableArrayRef(words).take_front(isSplit ? words.size() : 0)) {
      Tf32Parts parts = splitForTf32(b, bitcast(word, b.getF32Type()));
      word = bitcast(parts.high, b.getI32Type());
      lows.push_back(bitcast(parts.low, b.getI32Type()));
    }
    return lows;
  };
  for (int64_t k = 0; k < gemm.getK(); k += step) {
    SmallVector<int64_t> depths = blockDepths(gemm, Operand::B, k);
    SmallVector<Value> wordsOfB;
    for (int64_t n = 0, atOnce = 0; n < tiles.columns; n += atOnce) {
      // One load gives one, two or four blocks.
      atOnce = 4 / std::ssize(depths);
      while (n + atOnce > tiles.columns)
        atOnce /= 2;
      SmallVector<std::pair<int64_t, int64_t>> blocks;
      for (int64_t tile = n; tile < n + atOnce; ++tile)
        for (int64_t depth : depths)
          blocks.emplace_back(8 * tile, depth);
      llvm::append_range(wordsOfB, operandWords(gemm, Operand::B, firstColumn, blocks));
    }
    SmallVector<Value> lowsOfB = split(wordsOfB);
    for (int64_t m = 0; m < tiles.rows; ++m) {
      SmallVector<Value> wordsOfA =
          operandWords(gemm, Operand::A, firstRow, blocksOfA(gemm, 16 * m * mma.getWarpsM(), k));
      SmallVector<Value> lowsOfA = split(wordsOfA);
      if (gemm.getMetadata())
        metadata = metadataWord(gemm, 16 * m * mma.getWarpsM(), k);
      locate(gemm, c);
      for (int64_t n = 0; n < tiles.columns; ++n) {
        int64_t first = 4 * (m * tiles.columns + n);
        SmallVector<Value> sums = llvm::map_to_vector(
            llvm::seq(first, first + 4), [&](int64_t reg) { return readRegister(c, reg); });
        ArrayRef<Value> rhs = ArrayRef(wordsOfB).slice(depths.size() * n, depths.size());
        if (isSplit) {
          // Tensor cores truncate their sums, so the running total is kept out of them.
          SmallVector<Value> part(sums.size(), b.zero(b.getF32Type()));
          part = multiply(lowsOfA, rhs, part);
          part =
              multiply(wordsOfA, ArrayRef(lowsOfB).slice(depths.size() * n, depths.size()), part);
          part = multiply(wordsOfA, rhs, part);
          for (auto [sum, term] : llvm::zip(sums, part))
            sum = b.combine(Combiner::Add, sum, term);
        } else {
          sums = multiply(wordsOfA, rhs, sums);
        }
        for (auto [index, sum] : llvm::enumerate(sums))
          writeRegister(c, first + static_cast<int64_t>(index), sum);
      }
    }
  }
}

Value NvvmEmitter::matrixDescriptor(GemmOp gemm, Operand which, OperandPosition position) {
  Value buffer = Window::of(operandOf(gemm, which)).buffer;
  ArrayRef<int64_t> shape = shapedTypeOf(buffer).getShape();
  int64_t swizzle = swizzleOf(buffer), mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : 3;
  // The leading offset leads to the next atom column, which only an operand stored across K needs,
  // and the stride offset to the next eight rows. Addresses and offsets count 16 bytes.
  int64_t leading = isKMajor(gemm, which) ? 1 : shape[shape.size() - 2] * swizzle / 16,
          stride = 8 * swizzle / 16;
  Address address = operandAddress(gemm, which, position);
  return descriptor(address, leading, stride | mode << 30);
}

Value NvvmEmitter::descriptor(Address address, int64_t leading, int64_t high) {
  constexpr int64_t kTensorMemoryVersion = 1 << 14, kOwnAddresses = 1 << 18;
  Value start = LLVM::PtrToIntOp::create(b, b.getI32Type(), address.base);
  // In a cluster, the upper bits of a shared address hold the block's rank.
  if (kernel.getClusterSize() > 1)
    start = b.rem(start, kOwnAddresses);
  Value low = b.add(b.div(start, 16), address.offset / 16 + (leading << 16));
  high |= chip.hasTensorMemory() ? kTensorMemoryVersion : 0;
  return bitcast(pack({low, b.constant(b.getI32IntegerAttr(static_cast<int32_t>(high)))}),
                 b.getI64Type());
}

std::function<Value(int64_t, int64_t)> NvvmEmitter::descriptorsOf(GemmOp gemm, Operand which,
                                                                  Value across) {
  Window window = Window::of(operandOf(gemm, which));
  int64_t swizzle = swizzleOf(window.buffer), bytes = elementBytes(window.buffer);
  if (facts.multipleOf(window.origin.back()) * bytes < swizzle)
    return [=, this](int64_t offset, int64_t k) {
      return matrixDescriptor(gemm, which, {addExactly(across, b.i32(offset)), b.i32(k)});
    };
  SmallVector<Value> words = unpack(bitcast(matrixDescriptor(gemm, which, {across, b.i32(0)}),
                                            VectorType::get(2, b.getI32Type())));
  // Without this, LLVM would hoist every descriptor out of the loop, and hold each in a register.
  InlinePtx ptx(b);
  std::string copy = ptx.output(b.getI32Type());
  Value first = ptx.emit("mov.b32 " + copy + ", " + ptx.input(words[0]) + ";").front();
  int64_t atomColumnBytes = shapedTypeOf(window.buffer).getShape().drop_back().back() * swizzle;
  return [=, this](int64_t offset, int64_t k) {
    auto place = inStoredOrder(gemm, which, offset, k);
    int64_t inRow = place[1] * bytes;
    int64_t distance = place[0] * swizzle + inRow / swizzle * atomColumnBytes + inRow % swizzle;
    return bitcast(pack({b.add(first, distance / 16), words[1]}), b.getI64Type());
  };
}

/// Whether the gemm before this one has the same accumulator.
static bool reusesAccumulator(GemmOp gemm) {
  Operation *earlier = gemm->getPrevNode();
  while (earlier && !isa<GemmOp>(earlier))
    earlier = earlier->getPrevNode();
  return earlier && cast<GemmOp>(earlier).getC() == gemm.getC();
}

void NvvmEmitter::emitWarpgroupGemm(GemmOp gemm) {
  MmaAttr mma = gemm.getMmaAttr();
  WarpTiles tiles = warpTiles(gemm, mma);
  Value c = gemm.getC();
  Type element = getElementTypeOrSelf(gemm.getA());
  bool isASharedMemory = spaceOf(gemm.getA()) == Space::Shared;
  int64_t leastSwizzle = 32 * (isKMajor(gemm, Operand::B) ? gemm.getSparsity() : 1);
  if (!chip.hasWarpgroupMma() || swizzleOf(rootOf(gemm.getB())) < leastSwizzle ||
      (isASharedMemory && !swizzleOf(rootOf(gemm.getA()))))
    return fail(gemm, "needs swizzled operands, on a chip that has wgmma");
  int64_t groupsM = mma.getWarpsM() / 4;
  Value group = b.div(b.add(warpIndex(), -threadsOf(gemm).begin / chip.warpSize), 4);
  Value firstRow = b.mul(b.rem(group, groupsM), 64);
  Value firstColumn = b.mul(b.rem(b.div(group, groupsM), mma.getWarpsN()), 8 * tiles.columns);

  // All of the gemm is one piece of PTX, so that LLVM can put nothing between its instructions.
  InlinePtx ptx(b);
  bool alwaysClears = overwrites(gemm, c);
  // Given new registers, ptxas would start it while the last sums are still in use, and spill.
  bool takesNewRegisters = alwaysClears && !reusesAccumulator(gemm);
  auto sums = llvm::map_to_vector(llvm::seq(layoutOf(c)->numRegisters()), [&](int64_t reg) {
    return takesNewRegisters ? ptx.output(mmaAccumulatorType(gemm))
                             : ptx.update(readRegister(c, reg));
  });
  std::string addsAtFirst = alwaysClears ? "0"
                            : gemm.getClear()
                                ? ptx.input(b.negate(valueOf(gemm.getClear(), uniform)))
                                : "1";
  const MatrixInstruction &form = *instructionFor(gemm, MmaKind::Warpgroup);
  int64_t step = form.k * gemm.getSparsity();
  std::string instruction = llvm::formatv(
      "wgmma.mma_async{0}.sync.aligned.m{1}n{2}k{3}.{4}.{5}.{5} ", gemm.getMetadata() ? ".sp" : "",
      form.m, 8 * tiles.columns, step, formatName(form.sums), formatName(form.operands));
  std::string options = isa<FloatType>(element) ? ", 1, 1" : "";
  if (form.transposes)
    for (Operand which : {Operand::A, Operand::B})
      if (which == Operand::B || isASharedMemory)
        options += isKMajor(gemm, which) ? ", 0" : ", 1";

  auto ofB = descriptorsOf(gemm, Operand::B, firstColumn);
  auto ofA = isASharedMemory ? descriptorsOf(gemm, Operand::A, firstRow) : nullptr;
  std::string text = "wgmma.fence.sync.aligned;\n";
  for (int64_t k = 0; k < gemm.getK(); k += step) {
    std::string rhs = ptx.input(ofB(0, k));
    for (int64_t m = 0; m < tiles.rows; ++m) {
      int64_t row = 64 * m * groupsM;
      std::string lhs =
          isASharedMemory
              ? ptx.input(ofA(row, k / gemm.getSparsity()))
              : ptx.inputs(operandWords(gemm, Operand::A, firstRow, blocksOfA(gemm, row, k)));
      std::string sparsity =
          gemm.getMetadata() ? ", " + ptx.input(metadataWord(gemm, row, k)) + ", 0" : "";
      text += llvm::formatv(
          "{0}{1}, {2}, {3}{4}, {5}{6};\n", instruction,
          InlinePtx::list(ArrayRef(sums).slice(4 * m * tiles.columns, 4 * tiles.columns)), lhs, rhs,
          sparsity, k == 0 ? addsAtFirst : "1", options);
    }
  }
  locate(gemm, c);
  for (auto [reg, sum] : llvm::enumerate(ptx.emit(text + "wgmma.commit_group.sync.aligned;")))
    writeRegister(c, static_cast<int64_t>(reg), sum);
  if (!gemm.getIsAsync())
    emitGemmWait(0, c);
}

void NvvmEmitter::emitGemmWait(int64_t pending, ValueRange retired) {
  // Passing the accumulators through the wait keeps LLVM from using them before it.
  InlinePtx ptx(b);
  SmallVector<std::pair<Value, int64_t>> registers;
  for (Value fragment : retired) {
    bool isAccumulator = llvm::any_of(fragment.getUsers(), [&](Operation *user) {
      return isa<GemmOp>(user) && cast<GemmOp>(user).getC() == fragment;
    });
    for (int64_t reg = 0; isAccumulator && reg < layoutOf(fragment)->numRegisters(); ++reg) {
      registers.emplace_back(fragment, reg);
      ptx.update(readRegister(fragment, reg));
    }
  }
  for (auto [place, sum] :
       llvm::zip(registers, ptx.emit("wgmma.wait_group.sync.aligned " + Twine(pending) + ";")))
    writeRegister(place.first, place.second, sum);
}

void NvvmEmitter::emitGemm(GemmOp gemm) {
  if (gemm.isOnTensorMemory())
    return emitTmemGemm(gemm);
  if (!hasItsLayouts(gemm, chip))
    return fail(gemm, "has no instruction that suits its layouts; run --tile-infer-layouts first");
  gemm.getMmaAttr().getKind() == MmaKind::Warpgroup ? emitWarpgroupGemm(gemm) : emitWarpGemm(gemm);
}

} // namespace mlir::tile
