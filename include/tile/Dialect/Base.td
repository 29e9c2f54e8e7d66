#ifndef TILE_DIALECT_BASE_TD
#define TILE_DIALECT_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinTypeInterfaces.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::mlir::tile";
  let summary = "Programs of one GPU block, written over tiles";
  let description = [{
    A `tile.kernel` holds the program of one block. Its statements behave as if the block ran
    them one after another; the passes decide which threads do what, and what may overlap.

    A *buffer* is a global tensor (a memref with no memory space), a shared or thread-local
    memref, or a fragment. A *tile* is a whole buffer of static shape or a `tile.slice` of one.

    An element is an integer, a float, or a `vector` of those with one dimension. In global and
    shared memory, 4-bit elements lie two to a byte, the first in the low half. They and
    `f8E8M0FNU` are only for storage: a kernel converts them before it computes.

    ## A complete module

    `tile-opt --tile-compile` accepts this as it stands. One block takes the exponential of a matrix,
    32 rows at a time, while the loads of the next rows run ahead.

    ```mlir
    module attributes {tile.target = "sm_90a", tile.options = {fast_math}} {
      func.func @exp(%A: memref<256x64xf32> {tile.aligned}, %B: memref<256x64xf32>) {
        %c0 = arith.constant 0 : i32
        %c1 = arith.constant 1 : i32
        %c32 = arith.constant 32 : i32
        %c256 = arith.constant 256 : i32
        tile.kernel "exp" (%bx, %by, %bz) in (%c1, %c1, %c1) threads 128 {
          %tile = tile.alloc "tile" : memref<32x64xf32, #tile.shared>
          scf.for %top = %c0 to %c256 step %c32 : i32 {
            %rows = tile.slice %A[%top, %c0] dims [0, 1]
                : memref<256x64xf32> -> !tile.region<32x64xf32>
            tile.copy %rows to %tile : !tile.region<32x64xf32> to memref<32x64xf32, #tile.shared>
            tile.parallel (%i, %j) in (32, 64) {
              %x = tile.load %tile[%i, %j] : memref<32x64xf32, #tile.shared>
              %y = math.exp %x : f32
              %row = arith.addi %top, %i : i32
              tile.store %y, %B[%row, %j] : memref<256x64xf32>
            }
          } {tile.num_stages = 3}
        }
        return
      }
    }
    ```

    ## Discardable attributes

    Input may carry these, beside each op's own attributes. `--tile-check-input` refuses any other.

    | On | Attribute | Value | Meaning |
    |---|---|---|---|
    | The module | `tile.target` | A string | [The chip](targets.md), such as `"sm_90a"` |
    | | `tile.options` | A dictionary with no values | [The switches](#switches) that are on |
    | | `tile.after` | Written by the compiler | The last pass of the pipeline that has run |
    | | `tile.signature` | Written by the compiler | The function's name, type and attributes as they were in the input, for calls of lowered IR |
    | | `llvm.module_asm` | A list of strings | PTX declarations that compiled C++ needs. The Python package writes it |
    | A function | `tile.traits` | A list of words | `"threads"`: its result can depend on threads. `"blackwell"`: it needs tensor memory. `"exact_math"`: fast math must stay off. `"no_overlap"`: its arguments may not overlap |
    | | `tile.cpp` | A list of strings | [The author's C++](cpp.md), which the Python package compiles for each `tile.call_extern` |
    | An argument | `tile.name` | A string | Its name in Python and in messages |
    | | `tile.parameter` | A dictionary | [How a call supplies it](mlir.md#parameters) |
    | | `tile.aligned` | None | Promises that its address and its run-time pitches are multiples of 16 bytes. On AMD's chips so is its run-time row length, and it spans less than 2 GiB |
    | | `tile.aliased` | None | It may overlap the other arguments that have this mark. No others overlap |
    | | `tile.workspace` | Text | A pass has added it, and each call allocates it: `"undefined"`, `"zeroed"`, or `"tickets"` for zeros that a single round does not read |
    | | `tile.size_names` | A string for each dimension | Promises that run-time sizes with the same name are equal. An empty name promises nothing. The elements cannot be vectors or only for storage |
    | An argument, or an op of one result | `tile.assumed_multiple` | A positive integer | The integer is expected to be a multiple of this. Nothing relies on that without testing it |
    | `scf.for` | `tile.num_stages` | An integer from 0 to 1024 | How many copies of its tiles the loop may use, so that [its loads run ahead](transfers.md#what-runs-ahead) |
    | | `tile.stage` | `array<i64: ...>` | The author's own schedule: the stage of each statement, at most 1024 |
    | | `tile.order` | `array<i64: ...>` | The place of each statement in a step of that schedule. It needs `tile.stage` |
    | | `tile.unroll` | None, or a positive integer | A hint to unroll the loop, in full or by this factor |
    | | `tile.vectorize` | None | A hint to merge the accesses of the loop's iterations |
    | A `linalg` op | `tile.sizes`, `tile.threads`, `tile.num_stages` | See [linalg](linalg.md#tile-sizes) | The tile sizes, threads and stages of the kernel that it becomes |
    | `linalg.copy`, `memref.copy` | `engine` | `#tile.engine<...>` | Demands a way to move the bytes |
    | | `disable_tma` | None | TMA may not move them |
    | | `eviction` | `#tile.eviction<...>` | How long the L2 cache should keep them |
    | | `max_vector` | A positive integer | The most elements that one access of a thread moves |
    | `tile.barrier` | `tile.after_return` | None | Threads that have returned still take part in it |

    ## Switches

    A switch is on if `tile.options` names it. From Python, [`pass_configs`](kernels.md#options) sets
    most of them.

    | Switch | Meaning |
    |---|---|
    | `always_stream_k` | Blocks share the steps of the last round's tiles wherever they can, whatever the sizes |
    | `disable_async_gemms` | No gemm stays in flight unless its author made it asynchronous, and no loop is overlapped |
    | `disable_async_stores` | No TMA store is left in flight, and threads make the atomic additions of a tile |
    | `disable_barriers` | No barrier is inserted where it could deadlock with an author's wait. All others stay |
    | `disable_block_reordering` | Blocks that are not persistent start in the grid's order, or in their author's |
    | `disable_bounds_checks` | The indices of tensors and on-chip buffers get no guards |
    | `disable_cache_hints` | There are no prefetches or eviction hints but the author's |
    | `disable_edge_peeling` | Rows that start anywhere are moved element by element |
    | `disable_extra_stages` | No loop gets more stages than its `tile.num_stages` |
    | `disable_extra_threads` | No kernel gets more threads, or a cluster, for fragments that would spill |
    | `disable_load_staging` | The plain loads of a pipelined loop do not go through shared memory |
    | `disable_mask_skipping` | A mask is applied in every iteration |
    | `disable_multicast` | Persistent blocks do not share loads |
    | `disable_overlap` | No gemm is put off to run during the next iteration |
    | `disable_persistence` | Each tile has a block of its own |
    | `disable_split_accumulators` | All warpgroups share the scores of an accumulator that they split |
    | `disable_stream_k` | One block runs all the steps of a tile |
    | `disable_tile_queue` | Tiles of unequal work each have a block of their own |
    | `disable_tma` | The compiler chooses TMA for no transfer. An author's own TMA ops stay |
    | `disable_turns` | Warpgroups do not take turns at their gemms |
    | `disable_warp_specialization` | No producer warps are added |
    | `disable_wgmma` | The compiler chooses `mma.sync` in place of `wgmma` and `tcgen05`. An asynchronous gemm keeps its instruction |
    | `explain` | Passes print [remarks](reference-remarks.md) on what they choose or decline |
    | `fast_math` | Math functions, division and square roots are approximate on a GPU, more products may be fused, and a float32 gemm that names no precision uses `tf32` |
    | `ieee_gemm` | Every float32 gemm has full precision, whatever it asks for |
    | `overlap_was_slow` | No loop is overlapped, and the remark blames the assembler. The Python package sets it to compile again after ptxas has spilled or serialized the gemms |
    | `profile` | Each kernel [times its statements](architecture.md#profiles), into an added argument |
    | `recompute_addresses` | On NVIDIA's chips, each statement computes its addresses anew from the thread's index. The Python package sets it to compile again after ptxas has spilled in a kernel with register budgets |
    | `split_grid` | Each block index gets an origin added, so that the host can launch the grid in parts |
  }];
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect", "scf::SCFDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasConstantMaterializer = 1;
}

//===----------------------------------------------------------------------===//
// Enums
//===----------------------------------------------------------------------===//

class Tile_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::mlir::tile";
  let genSpecializedAttr = 0;
}

def Tile_EngineEnum : Tile_Enum<"Engine", "what moves the bytes of a transfer", [
  I32EnumAttrCase<"Threads", 0, "threads">,
  I32EnumAttrCase<"AsyncCopy", 1, "cp_async">,
  I32EnumAttrCase<"Tma", 2, "tma">]>;

def Tile_EvictionEnum : Tile_Enum<"Eviction", "how long the L2 cache should keep the data", [
  I32EnumAttrCase<"Normal", 0, "evict_normal">,
  I32EnumAttrCase<"First", 1, "evict_first">,
  I32EnumAttrCase<"Last", 2, "evict_last">]>;

def Tile_WarpPolicyEnum : Tile_Enum<"WarpPolicy", "how to split an accumulator among warps", [
  I32EnumAttrCase<"Square", 0, "square">,
  I32EnumAttrCase<"FullRow", 1, "full_row">,
  I32EnumAttrCase<"FullCol", 2, "full_col">]>;

def Tile_PrecisionEnum : Tile_Enum<"Precision", "how a gemm multiplies float32", [
  I32EnumAttrCase<"Tf32", 0, "tf32">,
  I32EnumAttrCase<"Tf32x3", 1, "tf32x3">,
  I32EnumAttrCase<"Ieee", 2, "ieee">]>;

def Tile_MmaKind : Tile_Enum<"MmaKind", "a family of matrix instructions", [
  I32EnumAttrCase<"Warp", 0, "warp">,
  I32EnumAttrCase<"Warpgroup", 1, "warpgroup">,
  I32EnumAttrCase<"TensorMemory", 2, "tmem">,
  I32EnumAttrCase<"Wave", 3, "wave">]>;

def Tile_CombinerEnum : Tile_Enum<"Combiner", "an associative and commutative operation", [
  I32EnumAttrCase<"Add", 0, "add">,
  I32EnumAttrCase<"Max", 1, "max">,
  I32EnumAttrCase<"Min", 2, "min">,
  I32EnumAttrCase<"UnsignedMax", 3, "umax">,
  I32EnumAttrCase<"UnsignedMin", 4, "umin">,
  I32EnumAttrCase<"PropagatingMax", 5, "maximum">,
  I32EnumAttrCase<"PropagatingMin", 6, "minimum">,
  I32EnumAttrCase<"And", 7, "and">,
  I32EnumAttrCase<"Or", 8, "or">,
  I32EnumAttrCase<"Xor", 9, "xor">,
  I32EnumAttrCase<"Mul", 10, "mul">]>;

def Tile_AtomicKindEnum : Tile_Enum<"AtomicKind", "what an atomic access does", [
  I32EnumAttrCase<"Load", 0, "load">,
  I32EnumAttrCase<"Store", 1, "store">,
  I32EnumAttrCase<"Add", 2, "add">,
  I32EnumAttrCase<"Max", 3, "max">,
  I32EnumAttrCase<"Min", 4, "min">,
  I32EnumAttrCase<"And", 5, "and">,
  I32EnumAttrCase<"Or", 6, "or">,
  I32EnumAttrCase<"Xor", 7, "xor">,
  I32EnumAttrCase<"Mul", 8, "mul">]>;

def Tile_MemoryOrderEnum : Tile_Enum<"MemoryOrder", "a memory order of C++", [
  I32EnumAttrCase<"Relaxed", 0, "relaxed">,
  I32EnumAttrCase<"Acquire", 1, "acquire">,
  I32EnumAttrCase<"Release", 2, "release">,
  I32EnumAttrCase<"AcquireRelease", 3, "acq_rel">,
  I32EnumAttrCase<"Sequential", 4, "seq_cst">]>;

def Tile_ArrivalEnum : Tile_Enum<"Arrival", "who arrives at an mbarrier, and when", [
  I32EnumAttrCase<"Each", 0, "each">,
  I32EnumAttrCase<"Once", 1, "once">,
  I32EnumAttrCase<"Nobody", 2, "nobody">,
  I32EnumAttrCase<"Copies", 3, "copies">,
  I32EnumAttrCase<"Warps", 4, "warps">,
  I32EnumAttrCase<"PairWarps", 5, "pair_warps">,
  I32EnumAttrCase<"Gemms", 6, "gemms">,
  I32EnumAttrCase<"PairGemms", 7, "pair_gemms">]>;

def Tile_TurnStepEnum : Tile_Enum<"TurnStep", "what warpgroups do with their turn", [
  I32EnumAttrCase<"Open", 0, "open">,
  I32EnumAttrCase<"Take", 1, "take">,
  I32EnumAttrCase<"Pass", 2, "pass">,
  I32EnumAttrCase<"Close", 3, "close">]>;

def Tile_ShuffleModeEnum : Tile_Enum<"ShuffleMode", "how a shuffle names its source lane", [
  I32EnumAttrCase<"Xor", 0, "xor">,
  I32EnumAttrCase<"Up", 1, "up">,
  I32EnumAttrCase<"Down", 2, "down">,
  I32EnumAttrCase<"Index", 3, "index">]>;

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

class Tile_Attr<string name, string attrMnemonic> : AttrDef<Tile_Dialect, name> {
  let mnemonic = attrMnemonic;
}

class Tile_EnumAttr<EnumInfo info, string mnemonic> : EnumAttr<Tile_Dialect, info, mnemonic> {
  let assemblyFormat = "`<` $value `>`";
}

def Tile_Engine : Tile_EnumAttr<Tile_EngineEnum, "engine">;
def Tile_Eviction : Tile_EnumAttr<Tile_EvictionEnum, "eviction">;
def Tile_WarpPolicy : Tile_EnumAttr<Tile_WarpPolicyEnum, "policy">;
def Tile_Precision : Tile_EnumAttr<Tile_PrecisionEnum, "precision">;
def Tile_Combiner : Tile_EnumAttr<Tile_CombinerEnum, "combiner">;
def Tile_AtomicKind : Tile_EnumAttr<Tile_AtomicKindEnum, "atomic">;
def Tile_MemoryOrder : Tile_EnumAttr<Tile_MemoryOrderEnum, "order">;
def Tile_Arrival : Tile_EnumAttr<Tile_ArrivalEnum, "arrival">;
def Tile_TurnStep : Tile_EnumAttr<Tile_TurnStepEnum, "turn_step">;
def Tile_ShuffleMode : Tile_EnumAttr<Tile_ShuffleModeEnum, "shuffle">;

def Tile_SharedAttr : Tile_Attr<"Shared", "shared"> {
  let summary = "Shared memory, and how a buffer lies in it";
  let description = [{
    With a swizzle of 32, 64 or 128 bytes, each matrix (the last two dimensions) is cut into
    *swizzle atoms* of eight rows of that width. Whole columns of atoms are stored one after
    another, and the 16-byte chunks of each row are permuted by an XOR with the row's address.
    Without a swizzle, the buffer is row-major.
    The layout lives in the memory space because that survives `memref.subview`.

    Any other layout is given as digits. The row-major offset of a byte of the whole buffer is
    split by `radices`, least significant first. Each digit times its stride is summed, and the
    sum is XORed with each digit times its entry in `xors`. A `tile.view` keeps the layout of the
    buffer that it views. The second buffer below has rows of 64 bytes that lie 80 apart.

    ```mlir
    memref<128x64xf16, #tile.shared<swizzle = 128>>
    ```

    ```mlir
    memref<8x32xf16, #tile.shared<radices = [64, 8], strides = [1, 80]>>
    ```
  }];
  let parameters = (ins DefaultValuedParameter<"unsigned", "0">:$swizzle,
                        OptionalParameter<"DenseI64ArrayAttr">:$radices,
                        OptionalParameter<"DenseI64ArrayAttr">:$strides,
                        OptionalParameter<"DenseI64ArrayAttr">:$xors);
  let builders = [AttrBuilder<(ins "unsigned":$swizzle), [{
    return $_get($_ctxt, swizzle, DenseI64ArrayAttr(), DenseI64ArrayAttr(), DenseI64ArrayAttr());
  }]>];
  let assemblyFormat = "(`<` struct(params)^ `>`)?";
  let genVerifyDecl = 1;
}

def Tile_LocalAttr : Tile_Attr<"Local", "local"> {
  let summary = "Memory private to each thread";
}

def Tile_TmemAttr : Tile_Attr<"Tmem", "tmem"> {
  let summary = "Tensor memory: a matrix's rows are lanes, and its columns are packed into words";
}

def Tile_LayoutAttr : Tile_Attr<"Layout", "layout"> {
  let summary = "Which thread and register hold each element or run each iteration";
  let description = [{
    The register number and the thread number are each split into mixed-radix digits, least
    significant first. `d1(4, 2)` is a digit of radix 4 that adds twice its value to
    coordinate 1. `copies(4)` adds nothing, so four threads hold the same element.

    ```mlir
    #tile.layout<registers = [d1(2, 1), d0(2, 8)], threads = [d1(4, 2), d0(8, 1)]>
    ```
  }];
  let parameters = (ins AttrParameter<"::mlir::tile::Layout", "", "const ::mlir::tile::Layout &">:$value);
  let hasCustomAssemblyFormat = 1;
}

def Tile_PinAttr : Tile_Attr<"Pin", "pin"> {
  let summary = "The layout that an author gave to a buffer, a parallel loop or a copy";
  let description = [{
    `layout` is a `#tile.layout` or a `#tile.shared`. Layout inference honours it. If it cannot,
    it drops the pin with a remark where no result can depend on it, and fails otherwise.

    A loop's layout is for a `shape`: the loop's extents, or their product if the layout numbers
    the iterations in row-major order. A layout that has no digits gives its `problem` instead,
    and for a shared buffer the `run` of bytes that it keeps together and aligned. `at` is the
    author's line, where that is not the op's.

    ```mlir
    #tile.pin<layout = #tile.layout<registers = [d0(4, 1)], threads = [d0(32, 4)]>, shape = [128]>
    ```
  }];
  let parameters = (ins OptionalParameter<"Attribute">:$layout,
                        OptionalParameter<"DenseI64ArrayAttr">:$shape,
                        OptionalParameter<"StringAttr">:$problem,
                        DefaultValuedParameter<"unsigned", "0">:$run,
                        OptionalParameter<"LocationAttr">:$at);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Tile_WindowAttr : Tile_Attr<"Window", "window"> {
  let summary = "A convolution's square window, the same along both axes";
  let parameters = (ins "int64_t":$size, "int64_t":$stride, "int64_t":$dilation, "int64_t":$pad);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Tile_MmaAttr : Tile_Attr<"Mma", "mma"> {
  let summary = "The instruction chosen for a gemm, and its warps along M and N";
  let parameters = (ins EnumParameter<Tile_MmaKind>:$kind, "int64_t":$warpsM, "int64_t":$warpsN);
  let assemblyFormat = "`<` $kind `,` `warps` `=` `[` $warpsM `,` $warpsN `]` `>`";
  let extraClassDeclaration = [{
    /// Whether the instruction runs by itself, and reads shared operands through descriptors.
    bool isAsynchronous() const {
      return getKind() == MmaKind::Warpgroup || getKind() == MmaKind::TensorMemory;
    }
  }];
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

class Tile_Type<string name, string typeMnemonic, list<Trait> traits = []>
    : TypeDef<Tile_Dialect, name, traits> {
  let mnemonic = typeMnemonic;
}

def Tile_FragmentType : Tile_Type<"Fragment", "fragment", [ShapedTypeInterface]> {
  let summary = "A mutable tile spread over the registers of a block's threads";
  let description = [{
    Layout inference fills in the layout.

    ```mlir
    !tile.fragment<128x128xf32>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, "Type":$elementType,
                        "LayoutAttr":$layout);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    bool hasRank() const { return true; }
    ShapedType cloneWith(std::optional<ArrayRef<int64_t>> shape, Type element) const {
      return get(getContext(), shape.value_or(getShape()), element, LayoutAttr());
    }
  }];
}

def Tile_RegionType : Tile_Type<"Region", "region", [ShapedTypeInterface]> {
  let summary = "A window on a buffer, which may overhang it";
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, "Type":$elementType);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    bool hasRank() const { return true; }
    ShapedType cloneWith(std::optional<ArrayRef<int64_t>> shape, Type element) const {
      return get(getContext(), shape.value_or(getShape()), element);
    }
  }];
}

def Tile_ChannelType : Tile_Type<"Channel", "channel"> {
  let summary = "A first-in, first-out queue of loads";
}

def Tile_SlotType : Tile_Type<"Slot", "slot"> {
  let summary = "One of a channel's slots, which its holder may address and hand back";
}

def Tile_BarriersType : Tile_Type<"Barriers", "barriers"> {
  let summary = "An array of mbarriers";
}

def Tile_Buffer : AnyTypeOf<[AnyMemRef, Tile_FragmentType], "buffer", "::mlir::ShapedType">;
def Tile_Tile : AnyTypeOf<[AnyMemRef, Tile_FragmentType, Tile_RegionType], "tile",
                          "::mlir::ShapedType">;
def Tile_Image : MemRefRankOf<[AnyType], [4]> { let cppType = "::mlir::MemRefType"; }
def Tile_Coordinate : AnyTypeOf<[I32, I64]>;

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

// An op that must stay where it is, though it names no buffer.
class Tile_FixedOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, !listconcat(traits, [MemoryEffects<[MemRead, MemWrite]>])>;

// The effect of an op that sets every element of a tile.
def Tile_Overwrite : MemWrite<DefaultResource, 0, FullEffect>;

#endif // TILE_DIALECT_BASE_TD
