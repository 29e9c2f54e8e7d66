// A plan is JSON to the host, and an attribute of the same structure in the IR.

#include "tile/Transforms/Launch/LaunchPlan.h"

namespace mlir::tile {

namespace json = llvm::json;

static Attribute toAttribute(const json::Value &value, Builder &builder) {
  if (std::optional<bool> truth = value.getAsBoolean())
    return builder.getBoolAttr(*truth);
  if (std::optional<int64_t> number = value.getAsInteger())
    return builder.getI64IntegerAttr(*number);
  if (std::optional<StringRef> text = value.getAsString())
    return builder.getStringAttr(*text);
  if (const json::Array *list = value.getAsArray())
    return builder.getArrayAttr(llvm::map_to_vector(
        *list, [&](const json::Value &each) { return toAttribute(each, builder); }));
  NamedAttrList entries;
  for (const auto &[key, each] : *value.getAsObject())
    entries.append(StringRef(key), toAttribute(each, builder));
  return entries.getDictionary(builder.getContext());
}

static json::Value toJson(Attribute attribute) {
  return TypeSwitch<Attribute, json::Value>(attribute)
      .Case([](BoolAttr truth) { return truth.getValue(); })
      .Case([](IntegerAttr number) { return number.getValue().getSExtValue(); })
      .Case([](StringAttr text) { return json::fixUTF8(text.getValue()); })
      .Case([](ArrayAttr list) { return json::Array(llvm::map_to_vector(list, toJson)); })
      .Case([](DictionaryAttr entries) {
        json::Object object;
        for (NamedAttribute entry : entries)
          object[entry.getName().str()] = toJson(entry.getValue());
        return object;
      })
      .Default([](Attribute) { return nullptr; });
}

void setLaunchPlan(KernelOp kernel, const json::Value &plan) {
  Builder builder(kernel.getContext());
  kernel.setLaunchAttr(cast<DictionaryAttr>(toAttribute(plan, builder)));
}

void setProfile(KernelOp kernel, const json::Value &profile) {
  Builder builder(kernel.getContext());
  kernel.setProfileAttr(cast<DictionaryAttr>(toAttribute(profile, builder)));
}

json::Value profileOf(KernelOp kernel) { return toJson(kernel.getProfileAttr()); }

std::pair<StringRef, unsigned> sourceOf(Operation *op) {
  auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
  return place ? std::pair(place.getFilename().getValue(), place.getLine())
               : std::pair(StringRef(), 0U);
}

json::Object describePlace(Operation *op) {
  auto [file, line] = sourceOf(op);
  return json::Object{{"file", json::fixUTF8(file)}, {"line", line}};
}

json::Value describeAssertion(AssertOp assertion) {
  json::Object description = describePlace(assertion);
  description["message"] = json::fixUTF8(assertion.getMessage());
  return description;
}

FailureOr<LaunchPlan> LaunchPlan::of(KernelOp kernel) {
  auto refuse = [&] { return kernel.emitOpError("has no sound plan; run --tile-plan-launch"); };
  if (!kernel.getLaunchAttr())
    return refuse();
  LaunchPlan plan;
  plan.whole = toJson(kernel.getLaunchAttr());
  const json::Object &entries = *plan.whole.getAsObject();
  const json::Array *parameters = entries.getArray("parameters");
  plan.name = entries.getString("name").value_or("");
  if (plan.name.empty() || !parameters)
    return refuse();
  for (const json::Value &parameter : *parameters) {
    const json::Object *entry = parameter.getAsObject();
    std::optional<StringRef> type = entry ? entry->getString("type") : std::nullopt;
    if (!type || !entry->get("value"))
      return refuse();
    plan.positions[keyOf(*entry->get("value"))] = plan.parameters.size();
    plan.parameters.push_back({type->str(), *entry->get("value")});
  }
  return plan;
}

std::optional<size_t> LaunchPlan::positionOf(const HostValue &value) const {
  auto found = positions.find(keyOf(value));
  return found == positions.end() ? std::nullopt : std::optional(found->second);
}

std::optional<size_t> LaunchPlan::positionOf(AssertOp assertion) const {
  const json::Array *listed = whole.getAsObject()->getArray("assertions");
  if (!listed)
    return std::nullopt;
  auto found = llvm::find(*listed, describeAssertion(assertion));
  return found == listed->end() ? std::nullopt : std::optional<size_t>(found - listed->begin());
}

} // namespace mlir::tile
