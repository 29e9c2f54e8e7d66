#include "tile/Pipeline/Progress.h"

#include "tile/Pipeline/Compile.h"
#include "tile/Transforms/Normalize/Input.h"

#include <mutex>

namespace mlir::tile {

static StringRef flagOf(StringRef name) { return name.split('#').first; }

static ArrayRef<std::string> namesOfPasses(const Chip &chip) {
  static std::mutex lock;
  static std::map<const Chip *, std::vector<std::string>> known;
  std::scoped_lock guard(lock);
  std::vector<std::string> &names = known[&chip];
  if (names.empty())
    for (const std::unique_ptr<Pass> &pass : pipelineFor(chip)) {
      StringRef flag = pass->getArgument();
      auto runs = llvm::count_if(names, [&](StringRef name) { return flagOf(name) == flag; });
      names.push_back(runs == 0 ? flag.str() : (flag + "#" + Twine(runs + 1)).str());
    }
  return names;
}

FailureOr<size_t> countPassesUpTo(StringRef name, const Chip &chip, Location loc) {
  ArrayRef<std::string> names = namesOfPasses(chip);
  if (const std::string *found = llvm::find(names, name); found != names.end())
    return found - names.begin() + 1;
  return emitError(loc) << "the pipeline for " << chip.name << " has no pass '" << name
                        << "'; it has " << llvm::join(names, ", ");
}

FailureOr<size_t> countPassesDone(ModuleOp module, const Chip &chip) {
  auto last = module->getAttrOfType<StringAttr>(kAfterAttr);
  return last ? countPassesUpTo(last, chip, module.getLoc()) : FailureOr<size_t>(0);
}

/// Later passes change the arguments' types, and the conversion removes the function.
static void recordSignature(ModuleOp module) {
  auto functions = module.getOps<func::FuncOp>();
  if (!llvm::hasSingleElement(functions) || module->hasAttr(kSignatureAttr))
    return;
  module->setAttr(kSignatureAttr, (*functions.begin())->getAttrDictionary());
}

namespace {
struct ProgressRecorder : PassInstrumentation {
  void runAfterPass(Pass *pass, Operation *op) override {
    auto module = dyn_cast<ModuleOp>(op);
    const Chip *chip = module ? findChip(module) : nullptr;
    if (!chip)
      return;
    ArrayRef<std::string> names = namesOfPasses(*chip), left = names;
    if (auto last = module->getAttrOfType<StringAttr>(kAfterAttr))
      left = names.drop_until([&](StringRef name) { return name == last; })
                 .drop_while([&](StringRef name) { return name == last; });
    StringRef flag = pass->getArgument();
    // A conversion makes up for the passes between the last check and itself.
    bool isEnd = flag == names.back() && left.size() < names.size() &&
                 llvm::none_of(left, [](StringRef name) { return name.contains("-verify-"); });
    if (isEnd || (!left.empty() && flag == flagOf(left.front()))) {
      if (left.size() == names.size())
        recordSignature(module);
      module->setAttr(kAfterAttr,
                      StringAttr::get(op->getContext(), isEnd ? names.back() : left.front()));
    } else if (flag.contains("tile-") && !flag.contains("-verify-") &&
               llvm::is_contained(names, flag)) {
      module->removeAttr(kAfterAttr);
    }
  }
};
} // namespace

void recordProgress(PassManager &manager) {
  manager.addInstrumentation(std::make_unique<ProgressRecorder>());
}

} // namespace mlir::tile
