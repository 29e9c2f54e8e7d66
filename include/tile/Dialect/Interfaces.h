// The questions that passes ask about any op. An op answers them in its TableGen definition.

#ifndef TILE_DIALECT_INTERFACES_H
#define TILE_DIALECT_INTERFACES_H

#include "tile/Upstream.h"

#include "tile/Dialect/Enums.h.inc"

namespace mlir::tile {

/// Which of the threads that reach an op carry it out.
enum class Participants : uint8_t {
  /// Each thread, for itself.
  Each,
  /// One thread issues it for them all, and none waits for it.
  Elected,
  /// The lanes of each warp together, so all of them must reach it.
  Warp,
  /// The threads of the enclosing role or block together, so all of them must reach it.
  Role,
};

/// How far apart the threads can be that an op orders. `Thread` orders a thread with its own
/// asynchronous copies.
enum class SyncScope : uint8_t { None, Thread, Warp, Role, Block, Cluster, Device };
/// A barrier both signals and waits.
enum class SyncKind : uint8_t { Signal, Wait, Barrier };

struct Synchronization {
  SyncScope scope = SyncScope::None;
  SyncKind kind = SyncKind::Barrier;

  bool operator==(const Synchronization &) const = default;
};

/// What carries out the accesses of an asynchronous op. `Peer` is the cluster's interconnect.
enum class AsyncUnit : uint8_t { None, AsyncCopy, Tma, TensorCore, Peer };

/// A read or write of one element. An atomic always counts as a write.
struct ElementAccess {
  Operation *op;
  Value buffer;
  OperandRange indices;
  bool isWrite;
};

template <Participants Who>
struct HasParticipants {
  template <typename Op>
  struct Impl : OpTrait::TraitBase<Op, Impl> {
    static Participants getParticipants() { return Who; }
  };
};

template <SyncScope Scope, SyncKind Kind>
struct HasSynchronization {
  template <typename Op>
  struct Impl : OpTrait::TraitBase<Op, Impl> {
    static Synchronization getSynchronization() { return {Scope, Kind}; }
  };
};

template <AsyncUnit Unit>
struct RunsOn {
  template <typename Op>
  struct Impl : OpTrait::TraitBase<Op, Impl> {
    static AsyncUnit getAsyncUnit() { return Unit; }
    static bool isLeftInFlight() { return true; }
  };
};

template <typename Op>
struct ThreadVarying : OpTrait::TraitBase<Op, ThreadVarying> {};
template <typename Op>
struct Observable : OpTrait::TraitBase<Op, Observable> {};
template <typename Op>
struct Internal : OpTrait::TraitBase<Op, Internal> {};

} // namespace mlir::tile

#include "tile/Dialect/Interfaces.h.inc"

namespace mlir::tile {

/// Whether `op` leaves unsaid which memory it touches. Such an op touches every buffer, may
/// synchronize with anyone, may be seen by the user, and may give each thread another result.
bool isOpaque(Operation *op);
/// Whether `op` does nothing but make a new buffer, channel or array of barriers.
bool isAllocation(Operation *op);
inline bool isThreadVarying(Operation *op) { return op->hasTrait<ThreadVarying>() || isOpaque(op); }
inline bool isObservable(Operation *op) { return op->hasTrait<Observable>() || isOpaque(op); }

Participants participantsOf(Operation *op);
inline bool isCollective(Operation *op) { return participantsOf(op) == Participants::Role; }
inline bool isWarpCollective(Operation *op) { return participantsOf(op) == Participants::Warp; }
inline bool isIssuedOnce(Operation *op) { return participantsOf(op) == Participants::Elected; }

Synchronization synchronizationOf(Operation *op);
inline SyncScope syncScopeOf(Operation *op) { return synchronizationOf(op).scope; }
/// Whether `op` synchronizes with other roles or blocks, after which their writes may be visible.
inline bool isHandshake(Operation *op) { return syncScopeOf(op) >= SyncScope::Block; }
/// Whether `op` is such a handshake between the threads of one block.
inline bool isBlockHandshake(Operation *op) { return syncScopeOf(op) == SyncScope::Block; }
/// Whether `op` is one half of a barrier within the block: it only signals, or only waits.
bool isSplitBarrier(Operation *op);
/// Whether `op` or an op inside it synchronizes at all, so that no access may be moved past it.
bool synchronizes(Operation *op);

AsyncUnit asyncUnitOf(Operation *op);
inline bool usesTma(Operation *op) { return asyncUnitOf(op) == AsyncUnit::Tma; }
/// Whether the op's accesses go through the asynchronous proxy, which only a `tile.fence` orders
/// with ordinary ones.
bool usesAsyncProxy(Operation *op);
/// Whether `op` starts accesses of memory that the author waits for, and not the compiler.
bool isLeftInFlight(Operation *op);

/// Whether `op` reaches the shared memory or the barriers of another block.
bool reachesPeer(Operation *op);
/// Whether `op` is one that both blocks of a pair carry out as one, on tensor memory.
bool isPaired(Operation *op);

/// The accesses of single elements by `op` and the ops inside it.
SmallVector<ElementAccess> elementAccessesIn(Operation *op);

} // namespace mlir::tile

#endif // TILE_DIALECT_INTERFACES_H
