#include "DialectClasses.h"

#include "tile/Dialect/Dialect.h"

#include "mlir/Bindings/Python/NanobindAdaptors.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"

namespace nb = nanobind;
using namespace mlir;
using namespace mlir::tile;
using namespace mlir::python::nanobind_adaptors;

template <typename T>
static MlirTypeID typeIdOf() {
  return wrap(TypeID::get<T>());
}

template <typename T>
static mlir_type_subclass typeClass(nb::handle scope, const char *name, const char *base = "Type") {
  auto isOne = [](MlirType type) { return isa<T>(unwrap(type)); };
  return {scope, name, isOne, mlir::python::irModule().attr(base), typeIdOf<T>};
}

template <typename T>
static mlir_attribute_subclass attributeClass(nb::handle scope, const char *name) {
  auto isOne = [](MlirAttribute attribute) { return isa<T>(unwrap(attribute)); };
  return {scope, name, isOne, typeIdOf<T>};
}

/// What the verifier refuses is a `ValueError`.
template <typename T, typename... Parameters>
static T checked(MLIRContext *context, Parameters... parameters) {
  context->loadDialect<TileDialect>();
  std::string problem;
  ScopedDiagnosticHandler handler(context, [&](Diagnostic &each) { problem = each.str(); });
  auto complain = [&] { return emitError(UnknownLoc::get(context)); };
  T made = T::getChecked(function_ref<InFlightDiagnostic()>(complain), context, parameters...);
  if (!made)
    throw nb::value_error(problem.c_str());
  return made;
}

template <typename T, typename Class>
static void addPlainGetter(Class &&bound) {
  bound.def_classmethod(
      "get",
      [](const nb::object &cls, MlirContext context) {
        unwrap(context)->loadDialect<TileDialect>();
        return cls(wrap(T::get(unwrap(context))));
      },
      nb::arg("cls"), nb::arg("context") = nb::none());
}

template <typename T, typename Enum>
static void bindEnum(nb::handle scope, const char *name, unsigned last) {
  auto make = [=](const nb::object &cls, const std::string &word, MlirContext context) {
    std::vector<StringRef> words;
    for (unsigned number = 0; number <= last; ++number)
      words.push_back(stringifyEnum(static_cast<Enum>(number)));
    std::optional<Enum> value = symbolizeEnum<Enum>(word);
    if (!value)
      throw nb::value_error(
          llvm::formatv("{0} is one of {1}, not '{2}'", name, llvm::join(words, ", "), word)
              .str()
              .c_str());
    unwrap(context)->loadDialect<TileDialect>();
    return cls(wrap(T::get(unwrap(context), *value)));
  };
  attributeClass<T>(scope, name)
      .def_classmethod("get", make, nb::arg("cls"), nb::arg("value"),
                       nb::arg("context") = nb::none())
      .def_property_readonly("value", [](MlirAttribute self) {
        return stringifyEnum(cast<T>(unwrap(self)).getValue()).str();
      });
}

static std::optional<MlirAttribute> orNone(Attribute attribute) {
  return attribute ? std::optional(wrap(attribute)) : std::nullopt;
}

static void bindTypes(nb::handle scope) {
  typeClass<FragmentType>(scope, "FragmentType", "ShapedType")
      .def_classmethod(
          "get",
          [](const nb::object &cls, const std::vector<int64_t> &shape, MlirType element) {
            return cls(wrap(checked<FragmentType>(unwrap(element).getContext(), ArrayRef(shape),
                                                  unwrap(element), LayoutAttr())));
          },
          nb::arg("cls"), nb::arg("shape"), nb::arg("element_type"))
      .def_property_readonly("layout", [](MlirType self) {
        return orNone(cast<FragmentType>(unwrap(self)).getLayout());
      });
  typeClass<RegionType>(scope, "RegionType", "ShapedType")
      .def_classmethod(
          "get",
          [](const nb::object &cls, const std::vector<int64_t> &shape, MlirType element) {
            MLIRContext *context = unwrap(element).getContext();
            context->loadDialect<TileDialect>();
            return cls(wrap(RegionType::get(context, shape, unwrap(element))));
          },
          nb::arg("cls"), nb::arg("shape"), nb::arg("element_type"));
  addPlainGetter<BarriersType>(typeClass<BarriersType>(scope, "BarriersType"));
  addPlainGetter<ChannelType>(typeClass<ChannelType>(scope, "ChannelType"));
  addPlainGetter<SlotType>(typeClass<SlotType>(scope, "SlotType"));
}

static void bindAttributes(nb::handle scope) {
  attributeClass<SharedAttr>(scope, "SharedAttr")
      .def_classmethod(
          "get",
          [](const nb::object &cls, unsigned swizzle, MlirContext context) {
            DenseI64ArrayAttr none;
            return cls(wrap(checked<SharedAttr>(unwrap(context), swizzle, none, none, none)));
          },
          nb::arg("cls"), nb::arg("swizzle") = 0, nb::arg("context") = nb::none())
      .def_property_readonly("swizzle", [](MlirAttribute self) {
        return cast<SharedAttr>(unwrap(self)).getSwizzle();
      });
  addPlainGetter<LocalAttr>(attributeClass<LocalAttr>(scope, "LocalAttr"));
  addPlainGetter<TmemAttr>(attributeClass<TmemAttr>(scope, "TmemAttr"));

  auto layout = [](MlirAttribute self) { return cast<LayoutAttr>(unwrap(self)).getValue(); };
  attributeClass<LayoutAttr>(scope, "LayoutAttr")
      .def_property_readonly("threads", [=](MlirAttribute x) { return layout(x).numThreads(); })
      .def_property_readonly("registers",
                             [=](MlirAttribute x) { return layout(x).numRegisters(); });
  attributeClass<PinAttr>(scope, "PinAttr").def_property_readonly("layout", [](MlirAttribute self) {
    return orNone(cast<PinAttr>(unwrap(self)).getLayout());
  });

  auto mma = [](MlirAttribute self) { return cast<MmaAttr>(unwrap(self)); };
  attributeClass<MmaAttr>(scope, "MmaAttr")
      .def_property_readonly("kind",
                             [=](MlirAttribute x) { return stringifyEnum(mma(x).getKind()).str(); })
      .def_property_readonly("warps", [=](MlirAttribute x) {
        return nb::make_tuple(mma(x).getWarpsM(), mma(x).getWarpsN());
      });

  auto window = [](MlirAttribute self) { return cast<WindowAttr>(unwrap(self)); };
  attributeClass<WindowAttr>(scope, "WindowAttr")
      .def_classmethod(
          "get",
          [](const nb::object &cls, int64_t size, int64_t stride, int64_t dilation, int64_t pad,
             MlirContext context) {
            return cls(wrap(checked<WindowAttr>(unwrap(context), size, stride, dilation, pad)));
          },
          nb::arg("cls"), nb::arg("size"), nb::arg("stride") = 1, nb::arg("dilation") = 1,
          nb::arg("pad") = 0, nb::arg("context") = nb::none())
      .def_property_readonly("size", [=](MlirAttribute x) { return window(x).getSize(); })
      .def_property_readonly("stride", [=](MlirAttribute x) { return window(x).getStride(); })
      .def_property_readonly("dilation", [=](MlirAttribute x) { return window(x).getDilation(); })
      .def_property_readonly("pad", [=](MlirAttribute x) { return window(x).getPad(); });
}

void bindDialectClasses(nb::handle scope) {
  bindTypes(scope);
  bindAttributes(scope);
  bindEnum<ArrivalAttr, Arrival>(scope, "ArrivalAttr", getMaxEnumValForArrival());
  bindEnum<AtomicKindAttr, AtomicKind>(scope, "AtomicKindAttr", getMaxEnumValForAtomicKind());
  bindEnum<CombinerAttr, Combiner>(scope, "CombinerAttr", getMaxEnumValForCombiner());
  bindEnum<EngineAttr, Engine>(scope, "EngineAttr", getMaxEnumValForEngine());
  bindEnum<EvictionAttr, Eviction>(scope, "EvictionAttr", getMaxEnumValForEviction());
  bindEnum<MemoryOrderAttr, MemoryOrder>(scope, "MemoryOrderAttr", getMaxEnumValForMemoryOrder());
  bindEnum<PrecisionAttr, Precision>(scope, "PrecisionAttr", getMaxEnumValForPrecision());
  bindEnum<ShuffleModeAttr, ShuffleMode>(scope, "ShuffleModeAttr", getMaxEnumValForShuffleMode());
  bindEnum<TurnStepAttr, TurnStep>(scope, "TurnStepAttr", getMaxEnumValForTurnStep());
  bindEnum<WarpPolicyAttr, WarpPolicy>(scope, "WarpPolicyAttr", getMaxEnumValForWarpPolicy());
}
