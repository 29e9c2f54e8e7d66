#include "tile/Analysis/Remarks.h"

#include "tile/Analysis/Buffers.h"

#include "mlir/IR/Remarks.h"

namespace mlir::tile {

using Argument = remark::detail::Remark::Arg;

static bool hasValue(const RemarkField &field) {
  return !std::holds_alternative<std::monostate>(field.value);
}

/// The field with each buffer spelled by `name`.
static std::string textOf(const RemarkField &field, std::string (*name)(Value),
                          StringRef separator) {
  if (const auto *number = std::get_if<int64_t>(&field.value))
    return std::to_string(*number);
  if (const auto *buffer = std::get_if<Value>(&field.value))
    return name(*buffer);
  if (const auto *buffers = std::get_if<ArrayRef<Value>>(&field.value))
    return llvm::join(llvm::map_range(*buffers, name), separator);
  return std::get<StringRef>(field.value).str();
}

/// The part with its fields filled in, or nothing if one has no value.
static std::string fillPart(StringRef part, ArrayRef<RemarkField> fields) {
  std::string text;
  while (part.contains('{')) {
    auto [literal, rest] = part.split('{');
    StringRef key;
    std::tie(key, part) = rest.split('}');
    const auto *field =
        llvm::find_if(fields, [&](const RemarkField &each) { return each.key == key; });
    if (field == fields.end() || !hasValue(*field))
      return "";
    text += literal.str() + textOf(*field, nameOf, ", ");
  }
  return text + part.str();
}

static std::string fill(StringRef sentence, ArrayRef<RemarkField> fields) {
  std::string text;
  while (!sentence.empty()) {
    size_t end = sentence.find_first_of("[]");
    text += fillPart(sentence.take_front(end), fields);
    sentence = end == StringRef::npos ? StringRef() : sentence.drop_front(end + 1);
  }
  return text;
}

/// LLVM's formats take the text. The attribute keeps the type, for `RemarkRecorder`.
static Argument argumentOf(Builder builder, const RemarkField &field) {
  Argument argument(field.key, textOf(field, bareNameOf, ","));
  if (const auto *number = std::get_if<int64_t>(&field.value))
    argument.attr = builder.getI64IntegerAttr(*number);
  else if (const auto *buffers = std::get_if<ArrayRef<Value>>(&field.value))
    argument.attr =
        builder.getArrayAttr(llvm::map_to_vector(*buffers, [&](Value each) -> Attribute {
          return builder.getStringAttr(bareNameOf(each));
        }));
  else
    argument.attr = builder.getStringAttr(argument.val);
  return argument;
}

static void report(decltype(remark::passed) start, Operation *op, StringRef name,
                   StringRef sentence, ArrayRef<RemarkField> fields) {
  auto function = op->getParentOfType<FunctionOpInterface>();
  // MLIR's filters match the category, so that is the name too.
  remark::detail::InFlightRemark streamed =
      start(op->getLoc(), remark::RemarkOpts::name(name).category(name).function(
                              function ? function.getName() : StringRef()));
  bool isPrinted = hasOption(op, "explain");
  if (!streamed && !isPrinted)
    return;
  std::string message = fill(sentence, fields), tag = name.str();
  streamed << StringRef(message);
  for (const RemarkField &field : llvm::make_filter_range(fields, hasValue)) {
    Argument argument = argumentOf(Builder(op), field);
    streamed << argument;
    tag += " " + argument.key + "=" + argument.val;
  }
  if (isPrinted)
    emitRemark(op->getLoc()) << message << " [" << tag << "]";
}

void remarkPassed(Operation *op, StringRef name, StringRef sentence, ArrayRef<RemarkField> fields) {
  report(remark::passed, op, name, sentence, fields);
}

void remarkMissed(Operation *op, StringRef name, StringRef sentence, ArrayRef<RemarkField> fields) {
  report(remark::missed, op, name, sentence, fields);
}

void remarkAnalysis(Operation *op, StringRef name, StringRef sentence,
                    ArrayRef<RemarkField> fields) {
  report(remark::analysis, op, name, sentence, fields);
}

/// A name in hand-written IR may hold any bytes, and JSON holds only UTF-8.
static std::string asUtf8(StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

static llvm::json::Value toJson(Attribute attribute) {
  if (auto number = dyn_cast<IntegerAttr>(attribute))
    return number.getInt();
  if (auto list = dyn_cast<ArrayAttr>(attribute))
    return llvm::json::Array(llvm::map_to_vector(list, toJson));
  return asUtf8(cast<StringAttr>(attribute));
}

namespace {
struct JsonStreamer : remark::detail::MLIRRemarkStreamerBase {
  explicit JsonStreamer(std::vector<RecordedRemark> &recorded) : recorded(recorded) {}

  void streamOptimizationRemark(const remark::detail::Remark &made) override {
    std::string message;
    llvm::json::Object fields;
    for (const Argument &argument : made.getArgs()) {
      if (argument.hasAttribute())
        fields[argument.key] = toJson(argument.getAttribute());
      else
        message += argument.val;
    }
    llvm::json::Value object = llvm::json::Object{{"name", made.getRemarkName()},
                                                  {"kind", made.getRemarkTypeString().lower()},
                                                  {"message", asUtf8(message)},
                                                  {"fields", std::move(fields)}};
    recorded.push_back({made.getLocation(), llvm::formatv("{0}", object)});
  }

  std::vector<RecordedRemark> &recorded;
};
} // namespace

RemarkRecorder::RemarkRecorder(MLIRContext *context) : context(context) {
  // An empty filter turns a kind off unless `all` matches.
  remark::RemarkCategories everything{".*", "", "", "", ""};
  // Only a streamer that opens a file can fail.
  (void)remark::enableOptimizationRemarks(*context, std::make_unique<JsonStreamer>(recorded),
                                          std::make_unique<remark::RemarkEmittingPolicyAll>(),
                                          everything);
}

RemarkRecorder::~RemarkRecorder() { context->setRemarkEngine(nullptr); }

} // namespace mlir::tile
