// What the host must do to launch a kernel. docs/architecture.md describes the form.

#ifndef TILE_TRANSFORMS_LAUNCH_LAUNCHPLAN_H
#define TILE_TRANSFORMS_LAUNCH_LAUNCHPLAN_H

#include "tile/Analysis/HostValues.h"
#include "tile/Dialect/Target.h"

namespace mlir::tile {

/// The lowered module has the plans of all its kernels in this attribute, as a JSON list.
constexpr StringLiteral kLaunchPlanAttr = "tile.launch_plan";
constexpr StringLiteral kTensorMapType = "tensor_map";

/// Gives each kernel of the module its `launch`.
LogicalResult planLaunches(ModuleOp module, const Chip &chip);

/// Stores a plan as the kernel's `launch`, an attribute of the same structure.
void setLaunchPlan(KernelOp kernel, const llvm::json::Value &plan);
/// The same for the kernel's `profile`, which its plan repeats.
void setProfile(KernelOp kernel, const llvm::json::Value &profile);
llvm::json::Value profileOf(KernelOp kernel);
/// The file and line that `op` comes from.
std::pair<StringRef, unsigned> sourceOf(Operation *op);
/// The same as the `file` and `line` of an entry in a plan.
llvm::json::Object describePlace(Operation *op);
/// How a plan lists an assertion.
llvm::json::Value describeAssertion(AssertOp assertion);

/// A kernel's `launch`, as the emitters read it.
struct LaunchPlan {
  struct Parameter {
    std::string type;
    HostValue value = nullptr;
  };

  /// Reports an error if the attribute is missing or malformed.
  static FailureOr<LaunchPlan> of(KernelOp kernel);

  std::optional<size_t> positionOf(const HostValue &value) const;
  std::optional<size_t> positionOf(AssertOp assertion) const;

  llvm::json::Value whole = nullptr;
  std::string name;
  std::vector<Parameter> parameters;

private:
  llvm::StringMap<size_t> positions;
};

} // namespace mlir::tile

#endif // TILE_TRANSFORMS_LAUNCH_LAUNCHPLAN_H
