// Checks the arguments of a call, and finds out what its variant may rely on.

enum { ALIGNMENT = 16 };

typedef struct {
  const char *name;
  // A scalar's bits, or an address.
  Wide value;
  bool is_tensor, is_used, is_written, is_zeroed, is_scratch;
  // A pointee is made of the pointer at the position `owner`. Any other argument owns itself.
  bool is_pointee;
  int owner;
  // Those of the array that holds the tensor, whose items are bytes, lanes or elements.
  int item_bytes, rank;
  Wide shape[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
  // The second is for a tensor that is left out, whose sizes other tensors may share.
  bool has_aligned_pitches, may_count_as_aligned;
  bool is_too_long_to_map;
} Argument;

static Wide packed(Wide size, int elements, int items, const char *name) {
  if (op_mul(size, items) % elements)
    REFUSE("'%s' has two elements in each byte, so its last size and its other strides must be "
           "even, unlike %lld",
           name, (long long)size);
  return op_mul(size, items) / elements;
}

static bool is_aligned_length(Wide elements, int bits) {
  return elements > 0 && op_mul(elements, bits) % (8 * ALIGNMENT) == 0;
}

static void make_row_major(Argument *tensor) {
  Wide stride = 1;
  for (int dim = tensor->rank - 1; dim >= 0; --dim) {
    tensor->strides[dim] = stride;
    stride = op_mul(stride, tensor->shape[dim]);
  }
}

static bool is_empty(const Argument *tensor) {
  for (int dim = 0; dim < tensor->rank; ++dim)
    if (!tensor->shape[dim])
      return true;
  return false;
}

// The offsets of its lowest byte, and of the one after its highest. A pointer has one byte.
static Interval reach_of(const Argument *argument) {
  Interval reach = {0, argument->is_tensor ? argument->item_bytes : 1};
  for (int dim = 0; dim < argument->rank; ++dim) {
    Wide step =
        op_mul(argument->shape[dim] - 1, op_mul(argument->strides[dim], argument->item_bytes));
    reach = (Interval){op_add(reach.low, op_min(step, 0)), op_add(reach.high, op_max(step, 0))};
  }
  return is_empty(argument) ? point(0) : reach;
}

static void check_tensor(Argument *tensor) {
  for (int dim = 0; dim < tensor->rank; ++dim) {
    if (tensor->shape[dim] < 0)
      REFUSE("size %d of '%s' is %lld", dim, tensor->name, (long long)tensor->shape[dim]);
    if (tensor->is_pointee && !tensor->value)
      tensor->shape[dim] = 0;
  }
  if (!lies_in(reach_of(tensor), INT64_MIN, INT64_MAX))
    REFUSE("'%s' would span more bytes than there are addresses", tensor->name);
  if (tensor->is_scratch || is_empty(tensor))
    return;
  if (!tensor->value && !tensor->is_pointee && (tensor->is_used || tensor->is_zeroed))
    REFUSE("'%s' is null, but the kernel uses that tensor", tensor->name);
  if (tensor->value % tensor->item_bytes)
    REFUSE("the address of '%s' is no multiple of %d, the size of its elements", tensor->name,
           tensor->item_bytes);
}

// The first tensor that rules out the aligned variant, or null.
static const Argument *first_unaligned(const Argument *arguments, bool has_tensor_maps) {
  for (const Argument *each = arguments; each != arguments + ARGUMENTS; ++each) {
    bool is_left_out = !each->value && !each->is_used && !each->is_pointee;
    bool is_aligned = is_left_out ? each->may_count_as_aligned
                                  : each->has_aligned_pitches && !is_empty(each) && each->value &&
                                        each->value % ALIGNMENT == 0;
    if (each->is_tensor && (!is_aligned || (has_tensor_maps && each->is_too_long_to_map)))
      return each;
  }
  return NULL;
}

// Views that only interleave count too, which costs speed and nothing else.
static bool overlap(const Argument *a, const Argument *b) {
  if (!a->is_used || !b->is_used || !a->value || !b->value || a->owner == b->owner ||
      !(a->is_written || b->is_written) || !(a->is_tensor || b->is_tensor) || is_empty(a) ||
      is_empty(b))
    return false;
  Interval first = reach_of(a), second = reach_of(b);
  return a->value + first.low < b->value + second.high &&
         b->value + second.low < a->value + first.high;
}

static bool find_overlap(const Argument *arguments, const Argument *pair[2]) {
  for (pair[0] = arguments; pair[0] != arguments + ARGUMENTS; ++pair[0])
    for (pair[1] = pair[0] + 1; pair[1] != arguments + ARGUMENTS; ++pair[1])
      if (overlap(pair[0], pair[1]))
        return true;
  return false;
}
