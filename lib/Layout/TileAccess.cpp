#include "tile/Layout/TileAccess.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

namespace mlir::tile {

using Kind = Subscript::Kind;

int64_t Subscript::at(ArrayRef<int64_t> iteration) const {
  switch (kind) {
  case Kind::Index:
    return iteration[number];
  case Kind::Constant:
    return number;
  case Kind::Add:
    return operands[0].at(iteration) + operands[1].at(iteration);
  case Kind::Mul:
    return operands[0].at(iteration) * number;
  case Kind::FloorDiv:
    return llvm::divideFloorSigned(operands[0].at(iteration), number);
  case Kind::Mod:
    return llvm::mod(operands[0].at(iteration), number);
  }
  llvm_unreachable("every kind is handled");
}

bool isHeldByAll(const Layout &layout) {
  constexpr int64_t kLongestSelectChain = 32;
  return layout.numCopies() == layout.numThreads() && layout.numRegisters() <= kLongestSelectChain;
}

static bool isStatic(ArrayRef<int64_t> extents) {
  return llvm::all_of(extents, [](int64_t extent) { return extent >= 0; });
}

std::optional<Coordinates> TileAccess::projection() const {
  if (!isStatic(extents))
    return std::nullopt;
  Coordinates dims;
  for (auto [index, size] : llvm::zip(indices, shape)) {
    if (size == 1) {
      dims.push_back(Digit::kCopies);
      continue;
    }
    if (!index || index->kind != Kind::Index || extents[index->number] != size ||
        llvm::is_contained(dims, index->number))
      return std::nullopt;
    dims.push_back(index->number);
  }
  return dims;
}

/// Adds the links from the loop's indices to `index`, as dimension `dim` of a tile.
static bool addLinks(const Subscript &index, int64_t dim, ArrayRef<int64_t> extents,
                     SmallVector<Link> &links) {
  int64_t number = index.number;
  if (index.kind == Kind::Index)
    links.push_back({{number, extents[number], 1}, {dim, extents[number], 1}});
  if (index.kind <= Kind::Add)
    return llvm::all_of(index.operands,
                        [&](const Subscript &term) { return addLinks(term, dim, extents, links); });
  SmallVector<Link> inner;
  if (number < 1 || !addLinks(index.operands[0], dim, extents, inner))
    return false;
  for (auto [from, to] : inner) {
    if (index.kind == Kind::Mul) {
      links.push_back({from, {dim, to.radix, to.weight * number}});
      continue;
    }
    if (number % to.weight != 0 && to.weight % number != 0)
      return false;
    // How far the digit counts below the divisor, and how far above.
    int64_t low = std::clamp<int64_t>(number / to.weight, 1, to.radix);
    int64_t high = llvm::divideCeilSigned(to.radix, low);
    if (index.kind == Kind::Mod)
      links.push_back({{from.dim, low, from.weight}, {dim, low, to.weight}});
    else
      links.push_back({{from.dim, high, from.weight * low}, {dim, high, to.weight * low / number}});
    if (links.back().from.radix == 1)
      links.pop_back();
  }
  return true;
}

std::optional<SmallVector<Link>> TileAccess::links() const {
  SmallVector<Link> found;
  for (auto [dim, index] : llvm::enumerate(indices))
    if (!index || !isStatic(extents) ||
        !addLinks(*index, static_cast<int64_t>(dim), extents, found))
      return std::nullopt;
  llvm::erase_if(found, [](const Link &link) { return link.from.radix == 1; });
  return found;
}

std::optional<Layout> TileAccess::wantedBy(const Layout &loop) const {
  if (std::optional<Coordinates> dims = projection()) {
    Coordinates newDims(extents.size(), Digit::kCopies);
    for (auto [tileDim, loopDim] : llvm::enumerate(*dims))
      if (loopDim != Digit::kCopies)
        newDims[loopDim] = static_cast<int64_t>(tileDim);
    return loop.project(newDims);
  }
  std::optional<SmallVector<Link>> found = links();
  return found ? loop.carry(*found, extents, shape) : std::nullopt;
}

static bool isInside(ArrayRef<int64_t> point, ArrayRef<int64_t> shape) {
  return llvm::all_of_zip(point, shape, [](int64_t x, int64_t n) { return x >= 0 && x < n; });
}

std::optional<SmallVector<int64_t>> TileAccess::registersUsed(const Layout &loop,
                                                              const Layout &tile) const {
  auto isKnown = [](const std::optional<Subscript> &index, int64_t size) {
    return index || size == 1;
  };
  if (loop.numThreads() != tile.numThreads() || !isStatic(extents) ||
      !llvm::all_of_zip(indices, shape, isKnown))
    return std::nullopt;

  // Where the layouts' digits prove that all threads agree, checking thread zero is enough.
  // Otherwise every thread is checked.
  bool proved = projection() && wantedBy(loop) == tile &&
                (!isWrite || (llvm::product_of(shape) == llvm::product_of(extents) &&
                              loop.numCopies() == tile.numCopies()));
  if (isWrite && !proved && loop.numCopies() != tile.numCopies())
    return std::nullopt;

  SmallVector<int64_t> registers(loop.numRegisters(), -1);
  SmallVector<int64_t> writes(isWrite && !proved && !accumulates ? llvm::product_of(shape) : 0);
  Coordinates element(shape.size());
  for (int64_t thread = 0; thread < (proved ? 1 : loop.numThreads()); ++thread) {
    for (auto [reg, used] : llvm::enumerate(registers)) {
      Coordinates iteration = loop.elementAt(thread, static_cast<int64_t>(reg), extents.size());
      if (!isInside(iteration, extents))
        continue;
      int64_t linear = 0;
      for (auto [coordinate, index, size] : llvm::zip(element, indices, shape)) {
        coordinate = size == 1 ? 0 : index->at(iteration);
        linear = linear * size + coordinate;
      }
      // A valid program guards an access that falls outside the tile.
      if (!isInside(element, shape))
        continue;
      int64_t holder = tile.registerOf(element);
      if (!tile.holds(thread, element) || (used >= 0 && used != holder) ||
          (!writes.empty() && ++writes[linear] > loop.numCopies()))
        return std::nullopt;
      used = holder;
    }
  }
  return registers;
}

bool TileAccess::isServed(const Layout &loop, const Layout &tile) const {
  return (!isWrite && isHeldByAll(tile)) || registersUsed(loop, tile);
}

} // namespace mlir::tile
