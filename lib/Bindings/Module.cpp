// The `_core` module: what Python needs from the compiler beyond MLIR's own bindings.

#include "Chips.h"
#include "DialectClasses.h"
#include "Layouts.h"

#include "tile/Analysis/Remarks.h"
#include "tile/Codegen/Codegen.h"
#include "tile/Codegen/ExternalPass.h"
#include "tile/Codegen/Input.h"
#include "tile/Codegen/Recovery.h"
#include "tile/Conversion/Passes.h"
#include "tile/Pipeline/Compile.h"
#include "tile/Pipeline/Progress.h"

#include "mlir/Bindings/Python/Nanobind.h"
#include "mlir/Bindings/Python/NanobindAdaptors.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Pass.h"
#include "mlir/IR/Verifier.h"
#include "nanobind/stl/tuple.h"
#include "nanobind/stl/unique_ptr.h"

namespace nb = nanobind;
using namespace mlir;
using namespace mlir::tile;

template <typename T>
static T valueOrThrow(llvm::Expected<T> expected) {
  if (!expected)
    throw std::runtime_error(llvm::toString(expected.takeError()));
  return std::move(*expected);
}

namespace {
/// Collects diagnostics as (severity, location, message), without needing the interpreter lock.
class Diagnostics {
public:
  explicit Diagnostics(MLIRContext *context)
      : handler(context, [this](Diagnostic &diagnostic) { return record(diagnostic); }) {}

  nb::list toPython() const {
    nb::list list;
    for (const auto &[isError, location, message] : entries)
      list.append(
          nb::make_tuple(isError, wrap(location), nb::bytes(message.data(), message.size())));
    return list;
  }

private:
  LogicalResult record(Diagnostic &diagnostic) {
    entries.emplace_back(diagnostic.getSeverity() == DiagnosticSeverity::Error,
                         diagnostic.getLocation(), diagnostic.str());
    return success();
  }

  std::vector<std::tuple<bool, Location, std::string>> entries;
  ScopedDiagnosticHandler handler;
};

/// Writes the IR after each pass to a numbered file.
class Dumper : public PassInstrumentation {
public:
  Dumper(std::string directory, size_t passesDone)
      : directory(std::move(directory)), count(passesDone == 0 ? 0 : passesDone + 1) {}

  void runBeforePass(Pass *, Operation *op) override {
    if (count == 0)
      write("traced", op);
  }

  void runAfterPass(Pass *pass, Operation *op) override { write(pass->getArgument(), op); }

private:
  void write(StringRef name, Operation *op) {
    std::error_code error;
    llvm::raw_fd_ostream file(llvm::formatv("{0}/{1,0+2}-{2}.mlir", directory, count++, name).str(),
                              error);
    if (!error)
      op->print(file, OpPrintingFlags().enableDebugInfo());
    file.close();
    file.clear_error();
  }

  std::string directory;
  size_t count;
};
} // namespace

/// Whether the passes that `build` adds succeed, the diagnostics, and the remarks.
static nb::tuple runPasses(Operation *module,
                           function_ref<void(PassManager &, const Chip &)> build) {
  Diagnostics diagnostics(module->getContext());
  RemarkRecorder recorder(module->getContext());
  bool succeeded = false;
  if (const Chip *chip = chipOf(module)) {
    nb::gil_scoped_release unlocked;
    PassManager manager(module->getContext(), ModuleOp::getOperationName());
    build(manager, *chip);
    if (llvm::Error error = runRecoverably(
            [&] { succeeded = verify(module).succeeded() && manager.run(module).succeeded(); }))
      emitError(module->getLoc(), llvm::toString(std::move(error)));
  }
  nb::list remarks;
  for (const RecordedRemark &each : recorder.remarks())
    remarks.append(nb::make_tuple(wrap(each.location), each.json));
  return nb::make_tuple(succeeded, diagnostics.toPython(), remarks);
}

/// For IR that a user wrote, and for passes in Python.
static void bindInput(nb::module_ &m) {
  m.def("parse", [](MlirContext context, const std::string &name, const nb::bytes &text) {
    std::unique_ptr<llvm::MemoryBuffer> input =
        valueOrThrow(checkInput(name, {text.c_str(), text.size()}));
    Diagnostics diagnostics(unwrap(context));
    OwningOpRef<ModuleOp> module;
    {
      nb::gil_scoped_release unlocked;
      if (llvm::Error error =
              runRecoverably([&] { module = parseInput(std::move(input), unwrap(context)); }))
        emitError(UnknownLoc::get(unwrap(context)), llvm::toString(std::move(error)));
    }
    nb::object result = module ? nb::cast(wrap(module.release())) : nb::none();
    return nb::make_tuple(result, diagnostics.toPython());
  });

  m.def("convert_linalg", [](MlirOperation module) {
    return runPasses(unwrap(module), [](PassManager &manager, const Chip &) {
      manager.addPass(createConvertLinalgToTile());
    });
  });

  m.def("count_passes_done", [](MlirOperation operation) {
    auto module = cast<ModuleOp>(unwrap(operation));
    Diagnostics diagnostics(module.getContext());
    const Chip *chip = chipOf(module);
    std::optional<size_t> count = chip ? countPassesDone(module, *chip) : FailureOr<size_t>();
    return nb::make_tuple(count, diagnostics.toPython());
  });

  m.def("operation_names", [] {
    DialectRegistry registry;
    registerDialects(registry);
    MLIRContext context(registry, MLIRContext::Threading::DISABLED);
    context.loadAllAvailableDialects();
    std::vector<std::string> names;
    for (RegisteredOperationName name : context.getRegisteredOperations())
      names.push_back(name.getStringRef().str());
    return names;
  });

  m.def("emit", [](MlirLocation location, const std::string &severity, const std::string &text) {
    severity == "warning" ? emitWarning(unwrap(location), text)
                          : emitRemark(unwrap(location), text);
  });

  m.def("bind_dialect_classes", bindDialectClasses);
  m.def("record_progress", [](MlirPassManager manager) { recordProgress(*unwrap(manager)); });
  m.def("register_pass", registerExternalPass);
  m.def("language_server", [](const std::vector<std::string> &arguments) {
    nb::gil_scoped_release unlocked;
    return runLanguageServer(arguments);
  });
}

NB_MODULE(_core, m) {
  registerPasses();
  m.def("register_dialects",
        [](MlirDialectRegistry registry) { registerDialects(*unwrap(registry)); });

  bindChips(m);
  bindInput(m);

  m.def("pipeline_passes", [](const std::string &name) {
    const Chip *chip = Chip::named(name);
    if (!chip)
      throw nb::value_error(("there is no target " + name).c_str());
    std::vector<std::string> flags;
    for (const std::unique_ptr<Pass> &pass : pipelineFor(*chip))
      flags.push_back(pass->getArgument().str());
    return flags;
  });

  m.def(
      "run_pipeline",
      [](MlirOperation operation, bool verifyEach, const std::string &dumpDirectory, size_t first,
         size_t stop) {
        return runPasses(unwrap(operation), [&](PassManager &manager, const Chip &chip) {
          manager.enableVerifier(verifyEach);
          if (!dumpDirectory.empty())
            manager.addInstrumentation(std::make_unique<Dumper>(dumpDirectory, first));
          // What is added last is called first after a pass, so the dumps have the record.
          recordProgress(manager);
          SmallVector<std::unique_ptr<Pass>> passes = pipelineFor(chip);
          for (size_t next = first; next < std::min(stop, passes.size()); ++next)
            manager.addPass(std::move(passes[next]));
        });
      },
      nb::arg("operation"), nb::arg("verify_each"), nb::arg("dump_directory"), nb::arg("first") = 0,
      nb::arg("stop") = std::numeric_limits<size_t>::max());

  m.def("generate_code", [](MlirOperation operation, bool emitObject,
                            decltype(CodegenOptions::findLibrary) findLibrary) {
    auto module = cast<ModuleOp>(unwrap(operation));
    Diagnostics diagnostics(module.getContext());
    CodegenOptions options{std::move(findLibrary), emitObject};
    FailureOr<GeneratedCode> generated = failure();
    {
      nb::gil_scoped_release unlocked;
      generated = generateCode(module, options);
    }
    nb::object result = nb::none();
    if (succeeded(generated))
      result = nb::make_tuple(generated->llvm,
                              nb::bytes(generated->code.data(), generated->code.size()));
    return nb::make_tuple(result, diagnostics.toPython());
  });

  bindLayouts(m);

  m.def("describe_host", describeHost);
  m.def("tile_opt", [](const std::vector<std::string> &arguments,
                       decltype(CodegenOptions::findLibrary) findLibrary) {
    CodegenOptions options{std::move(findLibrary)};
    nb::gil_scoped_release unlocked;
    return runTileOpt(arguments, options);
  });

  nb::class_<LoadedObject>(m, "LoadedObject")
      .def_static("load",
                  [](const nb::bytes &object) {
                    return valueOrThrow(LoadedObject::load({object.c_str(), object.size()}));
                  })
      .def("address_of", [](LoadedObject &self, const std::string &symbol) {
        return valueOrThrow(self.addressOf(symbol));
      });
}
