// In Python a digit is the tuple (dim, radix, weight), and a link is a pair of digits.

#include "Layouts.h"

#include "tile/Layout/AccessCosts.h"
#include "tile/Layout/ConversionPlan.h"
#include "tile/Layout/LayoutProblem.h"

#include "nanobind/operators.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/pair.h"
#include "nanobind/stl/tuple.h"
#include "nanobind/stl/vector.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace nb = nanobind;

template <typename T, unsigned N>
struct nb::detail::type_caster<llvm::SmallVector<T, N>> : list_caster<llvm::SmallVector<T, N>, T> {
};

namespace mlir::tile {

using DigitTuple = std::tuple<int64_t, int64_t, int64_t>;
using DigitTuples = SmallVector<DigitTuple>;

static Digit digitOf(DigitTuple digit) {
  return {std::get<0>(digit), std::get<1>(digit), std::get<2>(digit)};
}

static DigitTuples tuplesOf(ArrayRef<Digit> digits) {
  return llvm::map_to_vector(digits, [](Digit d) { return DigitTuple(d.dim, d.radix, d.weight); });
}

static void bindAlgebra(nb::module_ &module) {
  using Numbers = const Coordinates &;
  nb::class_<Layout>(module, "Layout")
      .def("__init__",
           [](Layout *self, const DigitTuples &registers, const DigitTuples &threads) {
             new (self) Layout(llvm::map_to_vector(registers, digitOf),
                               llvm::map_to_vector(threads, digitOf));
           })
      .def_static("blocked",
                  [](Numbers shape, int64_t threads, int64_t vector, int64_t fastDim) {
                    return Layout::blocked(shape, threads, vector, fastDim);
                  })
      .def_static("replicated",
                  [](Numbers shape, int64_t threads) { return Layout::replicated(shape, threads); })
      .def_prop_ro("registers", [](const Layout &self) { return tuplesOf(self.registers()); })
      .def_prop_ro("threads", [](const Layout &self) { return tuplesOf(self.threads()); })
      .def_prop_ro("num_registers", &Layout::numRegisters)
      .def_prop_ro("num_threads", &Layout::numThreads)
      .def_prop_ro("num_copies", &Layout::numCopies)
      .def("padded_extent", &Layout::paddedExtent)
      .def("covers", [](const Layout &self, Numbers shape) { return self.covers(shape); })
      .def("element_at", &Layout::elementAt)
      .def("register_of", [](const Layout &self, Numbers at) { return self.registerOf(at); })
      .def("holds",
           [](const Layout &self, int64_t thread, Numbers at) { return self.holds(thread, at); })
      .def("project", [](const Layout &self, Numbers newDims) { return self.project(newDims); })
      .def("carry",
           [](const Layout &self, const SmallVector<std::pair<DigitTuple, DigitTuple>> &pairs,
              Numbers fromShape, Numbers toShape) {
             SmallVector<Link> links;
             for (auto [from, to] : pairs)
               links.push_back({digitOf(from), digitOf(to)});
             return self.carry(links, fromShape, toShape);
           })
      .def("reduced", &Layout::reduced)
      .def("shuffled_lane_bits", &Layout::shuffledLaneBits)
      .def(nb::self == nb::self); // NOLINT(misc-redundant-expression)
}

static void bindConversions(nb::module_ &module) {
  nb::class_<ThreadFunction> function(module, "ThreadFunction");
  nb::class_<ThreadFunction::Term>(function, "Term")
      .def_ro("shift", &ThreadFunction::Term::shift)
      .def_ro("mask", &ThreadFunction::Term::mask);
  nb::class_<ThreadFunction::Lookup>(function, "Lookup")
      .def_ro("bit", &ThreadFunction::Lookup::bit)
      .def_ro("lanes", &ThreadFunction::Lookup::lanes);
  function.def_ro("constant", &ThreadFunction::constant)
      .def_ro("terms", &ThreadFunction::terms)
      .def_ro("lookups", &ThreadFunction::lookups)
      .def_static("fit", [](const std::vector<int64_t> &table, int64_t warpSize) {
        return ThreadFunction::fit(table, warpSize);
      });

  using Plan = ConversionPlan;
  nb::class_<Plan> plan(module, "ConversionPlan");
  nb::enum_<Plan::Method>(plan, "Method")
      .value("REGISTERS", Plan::Method::Registers)
      .value("SHUFFLES", Plan::Method::Shuffles)
      .value("SHARED_MEMORY", Plan::Method::SharedMemory);
  nb::class_<Plan::Step>(plan, "Step")
      .def_prop_ro("is_shuffle",
                   [](const Plan::Step &step) { return step.kind == Plan::Step::Kind::Shuffle; })
      .def_ro("function", &Plan::Step::function)
      .def_ro("operand", &Plan::Step::operand)
      .def_ro("otherwise", &Plan::Step::otherwise);
  nb::class_<Plan::Result>(plan, "Result")
      .def_ro("registers", &Plan::Result::registers)
      .def_ro("value", &Plan::Result::value);
  plan.def_ro("method", &Plan::method)
      .def_ro("crosses_warps", &Plan::crossesWarps)
      .def_ro("sources", &Plan::sources)
      .def_ro("functions", &Plan::functions)
      .def_ro("steps", &Plan::steps)
      .def_ro("results", &Plan::results)
      .def_static("of", [](const Layout &from, const Layout &to, const Coordinates &shape,
                           int64_t elementBits, int64_t warpSize) {
        return Plan::of(from, to, shape, elementBits, warpSize);
      });
}

static void bindCosts(nb::module_ &module) {
  auto pairOf = [](Transactions count) { return std::pair(count.taken, count.least); };
  module.def("sectors_of", [=](const std::vector<int64_t> &addresses, int64_t bytes) {
    return pairOf(sectorsOf(addresses, bytes));
  });
  module.def("bank_cycles_of",
             [=](const std::vector<int64_t> &addresses, int64_t bytes, int64_t banks) {
               return pairOf(bankCyclesOf(addresses, bytes, banks));
             });
  nb::class_<Workload>(module, "Workload")
      .def("__init__",
           [](Workload *self, const SmallVector<std::tuple<int64_t, int64_t, bool>> &streams,
              int64_t instructions, bool isReduced) {
             new (self) Workload{{}, instructions, isReduced};
             for (auto [elementBytes, widest, isGlobalStore] : streams)
               self->streams.push_back({elementBytes, widest, isGlobalStore});
           });
  module.def("cheapest_blocked", [](const Coordinates &shape, int64_t threads, int64_t dim,
                                    int64_t longestRun, const Workload &workload) {
    return cheapestBlocked(shape, threads, dim, longestRun, workload);
  });
}

static void bindSolver(nb::module_ &module) {
  using Kind = Subscript::Kind;
  auto by = [](Kind kind) {
    return
        [kind](const Subscript &self, int64_t number) { return Subscript{kind, number, {self}}; };
  };
  nb::class_<Subscript>(module, "Subscript")
      .def_static("index", [](int64_t dim) { return Subscript{Kind::Index, dim, {}}; })
      .def_static("constant", [](int64_t number) { return Subscript{Kind::Constant, number, {}}; })
      .def("__add__",
           [](const Subscript &a, const Subscript &b) { return Subscript{Kind::Add, 0, {a, b}}; })
      .def("__mul__", by(Kind::Mul))
      .def("__floordiv__", by(Kind::FloorDiv))
      .def("__mod__", by(Kind::Mod));

  using Problem = LayoutProblem;
  using Layouts = std::vector<std::optional<Layout>>;
  using Use = std::tuple<size_t, std::vector<std::optional<Subscript>>, bool>;
  struct Described : Problem {
    std::vector<Vectorization> wanted;

    Problem whole() const {
      Problem problem = *this;
      problem.vectorizationOf = [this](size_t loop) -> const Vectorization & {
        return wanted[loop];
      };
      return problem;
    }
  };
  nb::class_<Described>(module, "LayoutProblem")
      .def(nb::init<>())
      .def("add_tile",
           [](Described &self, const Coordinates &shape, int64_t bytes, int64_t threads) {
             self.tiles.push_back({shape, bytes, threads});
             return self.tiles.size() - 1;
           })
      .def("add_loop",
           [](Described &self, const Coordinates &extents, int64_t threads, double trips,
              const std::vector<Use> &uses, int64_t dim, int64_t width, const Workload &workload) {
             self.loops.push_back({extents, 0, threads, trips, {}});
             for (const auto &[tile, indices, isWrite] : uses)
               self.loops.back().uses.push_back(
                   {tile, {extents, self.tiles.at(tile).shape, indices, isWrite}});
             self.wanted.push_back({dim, width, workload});
           })
      .def("add_reduction", [](Described &self, size_t source, size_t dest,
                               int64_t dim) { self.reductions.push_back({source, dest, dim}); })
      .def("solve",
           [](const Described &self, const Layouts &tiles) {
             LayoutAssignment solution =
                 solveLayouts(self.whole(), {tiles, Layouts(self.loops.size())});
             return std::pair(solution.tiles, solution.loops);
           })
      .def("cost", [](const Described &self, const Layouts &tiles, const Layouts &loops) {
        return costOf(self.whole(), {tiles, loops});
      });
}

void bindLayouts(nb::module_ &module) {
  bindAlgebra(module);
  bindConversions(module);
  bindCosts(module);
  bindSolver(module);
}

} // namespace mlir::tile
