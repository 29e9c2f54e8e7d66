// What the analyses know about an op besides its memory effects. Passes ask the functions of
// Interfaces.h, and list no ops.

#ifndef TILE_DIALECT_INTERFACES_TD
#define TILE_DIALECT_INTERFACES_TD

include "mlir/IR/OpBase.td"

class Tile_Interface<string name> : OpInterface<name> { let cppNamespace = "::mlir::tile"; }
class Tile_Trait<string name> : NativeOpTrait<name> { let cppNamespace = "::mlir::tile"; }

def Tile_CollectiveOpInterface : Tile_Interface<"CollectiveOpInterface"> {
  let description = "An op that the threads do not each carry out for themselves.";
  let methods = [
    InterfaceMethod<"Which threads carry it out.", "::mlir::tile::Participants", "getParticipants">
  ];
}

// For an op whose participants are always the same: "Elected", "Warp" or "Role".
class Tile_Collective<string who = "Role"> : TraitList<[
  Tile_CollectiveOpInterface, Tile_Trait<"HasParticipants<Participants::" # who # ">::Impl">]>;

def Tile_SynchronizingOpInterface : Tile_Interface<"SynchronizingOpInterface"> {
  let description = "An op that orders accesses which it does not name.";
  let methods = [
    InterfaceMethod<"With whom it synchronizes, and in which direction.",
                    "::mlir::tile::Synchronization", "getSynchronization">
  ];
}

// For an op whose `SyncScope` and `SyncKind` are always the same.
class Tile_Synchronizes<string scope, string kind = "Barrier"> : TraitList<[
  Tile_SynchronizingOpInterface,
  Tile_Trait<"HasSynchronization<SyncScope::" # scope # ", SyncKind::" # kind # ">::Impl">]>;

def Tile_AsyncOpInterface : Tile_Interface<"AsyncOpInterface"> {
  let description = "An op whose accesses may go on after the threads have issued it.";
  let methods = [
    InterfaceMethod<"What makes the accesses.", "::mlir::tile::AsyncUnit", "getAsyncUnit">,
    InterfaceMethod<"Whether the author waits for them, so that the compiler adds no wait.",
                    "bool", "isLeftInFlight">
  ];
}

// For an op that always runs on the same `AsyncUnit`, and by default is always left in flight.
class Tile_Async<string unit> : TraitList<[
  Tile_AsyncOpInterface, Tile_Trait<"RunsOn<AsyncUnit::" # unit # ">::Impl">]>;

def Tile_AsyncGroupOpInterface : Tile_Interface<"AsyncGroupOpInterface"> {
  let description = "An op that closes or waits for groups of a thread's asynchronous copies.";
  let methods = [
    InterfaceMethod<"The engine whose groups it counts.", "::mlir::tile::Engine", "getEngine">
  ];
}

def Tile_ClusterOpInterface : Tile_Interface<"ClusterOpInterface"> {
  let description = "An op that may involve another block of the cluster.";
  let methods = [
    InterfaceMethod<"Whether both blocks of a pair carry it out as one, on tensor memory.",
                    "bool", "isPaired", (ins), "", "return false;">,
    InterfaceMethod<"Whether it reaches the memory or the barriers of another block.",
                    "bool", "reachesPeer", (ins), "", "return $_op.isPaired();">
  ];
}

def Tile_ElementAccessOpInterface : Tile_Interface<"ElementAccessOpInterface"> {
  let description = "An op that reads or writes single elements, which it names by indices.";
  let methods = [
    InterfaceMethod<"Appends its accesses: by default, one of `buffer` at `indices`.",
                    "void", "getElementAccesses",
                    (ins "::llvm::SmallVectorImpl<::mlir::tile::ElementAccess> &":$accesses), "", [{
      accesses.push_back({$_op, $_op.getBuffer(), $_op.getIndices(),
                          ::mlir::hasEffect<::mlir::MemoryEffects::Write>($_op)});
    }]>
  ];
}

// Its result may differ between threads that agree on its operands.
def Tile_ThreadVarying : Tile_Trait<"ThreadVarying">;
// The user sees it happen, so it must keep its place among its like, and not be repeated.
def Tile_Observable : Tile_Trait<"Observable">;
// Only the pipeline makes it, and `tile-check-input` refuses it.
def Tile_Internal : Tile_Trait<"Internal">;

#endif // TILE_DIALECT_INTERFACES_TD
