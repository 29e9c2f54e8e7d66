// MLIR's parser and printer recurse once for each level of brackets, and have no limit of their
// own. An alias stands for its definition, so it counts as deep and as long as that.

#include "tile/Codegen/Input.h"

#include "tile/Dialect/Dialect.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/AsmParser/AsmParserState.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::tile {

constexpr size_t kMostBytes = size_t{64} << 20, kDeepest = 256;
/// Dumps name each location by an alias, so they grow when those are written out.
constexpr size_t kMostExpandedBytes = 16 * kMostBytes;

namespace {
class Measurer {
public:
  /// What is wrong with `text`, or the empty string. `rest` is then where it went wrong.
  std::string measure(StringRef &rest) {
    while (!rest.empty()) {
      size_t before = rest.size();
      takeToken(rest);
      grow({open.size(), before - rest.size()});
      if (current.depth > kDeepest)
        return llvm::formatv("brackets nest over {0} deep", kDeepest);
      if (total > kMostExpandedBytes)
        return llvm::formatv("the aliases stand for over {0} MiB", kMostExpandedBytes >> 20);
    }
    return "";
  }

private:
  struct Extent {
    size_t depth = 0, bytes = 0;
  };

  void grow(Extent more) {
    current = {std::max(current.depth, more.depth), current.bytes + more.bytes};
    total += more.bytes;
  }

  void takeToken(StringRef &rest) {
    constexpr StringLiteral kOpening = "([{<", kClosing = ")]}>";
    if (rest.consume_front("->"))
      return;
    if (rest.starts_with("//")) {
      rest = rest.drop_until([](char c) { return c == '\n' || c == '\r'; });
      return;
    }
    if (open.empty() && (rest.starts_with("func.func") || rest.starts_with("module")))
      endDefinition();
    char letter = rest.front();
    if (letter == '#' || letter == '!')
      return takeAlias(rest);
    rest = rest.drop_front();
    if (letter == '"') {
      while (!rest.empty() && !rest.consume_front("\"") && !rest.consume_front("\n"))
        rest = rest.substr(rest.front() == '\\' ? 2 : 1);
    } else if (size_t kind = kOpening.find(letter); kind != StringRef::npos) {
      open.push_back(kClosing[kind]);
    } else if (letter == '>' ? !open.empty() && open.back() == '>' : kClosing.contains(letter)) {
      // A `<` may have been a comparison.
      while (!open.empty() && open.pop_back_val() != letter) {
      }
    }
  }

  void endDefinition() { aliases[std::exchange(defined, {})] = std::exchange(current, {}); }

  void takeAlias(StringRef &rest) {
    auto isInName = [](char c) { return llvm::isAlnum(c) || StringRef("$._-").contains(c); };
    StringRef name = rest.take_front(1 + rest.drop_front().take_while(isInName).size());
    rest = rest.drop_front(name.size());
    if (open.empty() && rest.ltrim().starts_with("=")) {
      endDefinition();
      defined = name;
      return;
    }
    // No alias is part of its own definition.
    if (name == defined)
      endDefinition();
    Extent meant = aliases.lookup(name);
    grow({open.size() + meant.depth, meant.bytes});
  }

  SmallVector<char> open;
  llvm::StringMap<Extent> aliases;
  /// The alias whose definition came last, and what has followed since.
  StringRef defined;
  Extent current;
  size_t total = 0;
};
} // namespace

/// Stops soon after the limit, as a pipe or a device may have no end.
static llvm::Expected<std::string> readUpToLimit(StringRef path) {
  namespace fs = llvm::sys::fs;
  llvm::Expected<fs::file_t> file =
      path == "-" ? fs::getStdinHandle() : fs::openNativeFileForRead(path);
  if (!file)
    return file.takeError();
  llvm::scope_exit closer([&] {
    if (path != "-")
      std::ignore = fs::closeFile(*file);
  });
  std::string text;
  std::vector<char> chunk(size_t{1} << 16);
  while (text.size() <= kMostBytes) {
    llvm::Expected<size_t> count = fs::readNativeFile(*file, chunk);
    if (!count)
      return count.takeError();
    if (*count == 0)
      return text;
    text.append(chunk.data(), *count);
  }
  return llvm::createStringError("it has over " + Twine(kMostBytes >> 20) + " MiB");
}

InputOrError checkInput(StringRef name, StringRef text) {
  if (text.size() > kMostBytes)
    return llvm::createStringError(name + ": error: it has over " + Twine(kMostBytes >> 20) +
                                   " MiB");
  if (isBytecode(llvm::MemoryBufferRef(text, name)))
    return llvm::MemoryBuffer::getMemBufferCopy(text, name);
  if (llvm::hasUTF16ByteOrderMark({text.data(), text.size()}))
    return llvm::createStringError(name + ": error: it is in UTF-16; save it as UTF-8");
  text.consume_front("\xEF\xBB\xBF");
  StringRef rest = text;
  if (std::string reason = Measurer().measure(rest); !reason.empty())
    return llvm::createStringError(name + ":" + Twine(1 + text.drop_back(rest.size()).count('\n')) +
                                   ": error: " + reason);
  return llvm::MemoryBuffer::getMemBufferCopy(text, name);
}

InputOrError readInput(StringRef path) {
  StringRef name = path == "-" ? "<stdin>" : path;
  llvm::Expected<std::string> text = readUpToLimit(path);
  if (!text)
    return llvm::createStringError("cannot read '" + name + "': " + toString(text.takeError()));
  return checkInput(name, *text);
}

/// The parser forgets the names of values, and these make the messages of a call readable.
static void nameArguments(func::FuncOp function, const AsmParserState &state) {
  if (function.isExternal())
    return;
  for (BlockArgument argument : function.getArguments()) {
    const AsmParserState::BlockDefinition *block = state.getBlockDef(argument.getOwner());
    unsigned position = argument.getArgNumber();
    if (!block || position >= block->arguments.size() || function.getArgAttr(position, kNameAttr))
      continue;
    if (SMRange range = block->arguments[position].loc; range.isValid()) {
      StringRef name(range.Start.getPointer(), range.End.getPointer() - range.Start.getPointer());
      function.setArgAttr(position, kNameAttr,
                          StringAttr::get(function.getContext(), name.ltrim('%')));
    }
  }
}

OwningOpRef<ModuleOp> parseInput(std::unique_ptr<llvm::MemoryBuffer> input, MLIRContext *context) {
  Location start = FileLineColLoc::get(context, input->getBufferIdentifier(), 1, 1);
  bool isBinary = isBytecode(*input);
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(input), SMLoc());
  if (isBinary)
    return parseSourceFile<ModuleOp>(sources, context);
  Block top;
  AsmParserState state;
  if (failed(parseAsmSourceFile(sources, &top, context, &state)))
    return nullptr;
  top.walk([&](func::FuncOp function) { nameArguments(function, state); });
  return mlir::detail::constructContainerOpForParserIfNecessary<ModuleOp>(&top, context, start);
}

} // namespace mlir::tile
