// Passes of `tile-opt` that are written in another language. The module goes there and back as
// text, so that neither side holds the other's IR.

#ifndef TILE_CODEGEN_EXTERNALPASS_H
#define TILE_CODEGEN_EXTERNALPASS_H

#include "tile/Upstream.h"

namespace mlir::tile {

/// Its severity, as "error", "warning" or "remark"; its location as text, or ""; and its message.
using ExternalDiagnostic = std::tuple<std::string, std::string, std::string>;

/// Takes a module and the pass's options. It gives the new module, unless it fails.
using ExternalPassFunction =
    std::function<std::pair<std::optional<std::string>, std::vector<ExternalDiagnostic>>(
        std::string, std::string)>;

/// False if the flag is taken.
bool registerExternalPass(std::string flag, std::string summary, ExternalPassFunction function);

} // namespace mlir::tile

#endif // TILE_CODEGEN_EXTERNALPASS_H
