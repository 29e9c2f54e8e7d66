// Which accesses of a kernel a barrier or a proxy fence must separate.

#ifndef TILE_ANALYSIS_HAZARDS_H
#define TILE_ANALYSIS_HAZARDS_H

#include "tile/Analysis/Footprints.h"
#include "tile/Analysis/Visitors.h"

namespace mlir::tile {

/// A set of footprints.
struct AccessSet {
  SmallVector<Footprint, 4> footprints;

  /// Returns whether anything was new.
  bool add(ArrayRef<Footprint> more);
  /// The writes alone, or the reads.
  AccessSet only(bool isWrite) const;
  void assignTo(std::optional<ThreadRange> explicitRole);
  bool conflictsWith(const AccessSet &other, Space space, Visitors *visitors = nullptr) const;
};

/// The synchronization that one place lacks.
struct MissingSync {
  bool fence = false, globalFence = false, barrier = false;

  explicit operator bool() const { return fence || globalFence || barrier; }
  void operator|=(MissingSync other) {
    fence |= other.fence;
    globalFence |= other.globalFence;
    barrier |= other.barrier;
  }
};

/// The accesses before some place in a kernel that are not yet synchronized with what follows.
struct PendingAccesses {
  /// No barrier has followed the first set, and no proxy fence the second.
  AccessSet unordered, unfenced;
  /// Some threads may be waiting for what others have yet to do, and so cannot come to a barrier.
  bool isWaiting = false;

  /// Returns whether anything was new.
  bool join(const PendingAccesses &other);
  /// Forgets the accesses that this synchronization orders.
  void apply(MissingSync sync);
};

/// What a statement means for synchronization.
struct StatementAccesses {
  /// These must come after earlier accesses, by a barrier and by a fence.
  AccessSet needsOrder, needsFence;
  /// What later statements must come after.
  PendingAccesses leaves;
};

/// An asynchronous access is checked when it is issued, and counts as made when it is waited for.
class Hazards {
public:
  explicit Hazards(KernelOp kernel);

  /// Takes `op` and all inside it as one statement.
  StatementAccesses describe(Operation *op);
  /// What must stand between the pending accesses and the statement.
  MissingSync missingSyncOf(const StatementAccesses &statement,
                            const PendingAccesses &pending) const;
  /// What `op`, inside a role, leaves for the threads outside that role to be ordered with.
  AccessSet accessesLeftBy(Operation *op);
  /// Whether TMA or a tensor core reads a buffer that has an unfenced write.
  bool feedsAsyncReads(const PendingAccesses &pending) const;
  /// Whether, moreover, no barrier has followed that write.
  bool publishesToAsyncReads(const PendingAccesses &pending) const;

  const Divergence divergence;
  const ExplicitRoles explicitRoles;

private:
  void survey(Operation *op);
  StatementAccesses describeAlone(Operation *op);
  StatementAccesses describeChannelOp(Operation *op, ChannelOp channel);

  IntegerFacts facts;
  mutable Visitors visitors{divergence};
  /// The shared buffers that the asynchronous proxy reads, and all its accesses.
  DenseSet<Value> asyncReads;
  AccessSet ofAsyncProxy;
  /// What an author's waits may complete: `cp.async` copies, TMA stores, and the peers' stores.
  AccessSet copied, stored, received;
  /// What a handshake may pass on to other blocks, or take over from them.
  AccessSet published;
  bool hasTma;
};

} // namespace mlir::tile

#endif // TILE_ANALYSIS_HAZARDS_H
