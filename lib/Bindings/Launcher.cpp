// The `_launcher` module, which repeats calls that Python has checked and prepared once.
//
// It decides nothing itself. A call is repeated only if its signature has the key of a recorded
// one; `_launch/shortcuts.py` says what is recorded. It links neither torch nor a driver.

#include "CpuThreads.h"
#include "Signature.h"

#include "nanobind/stl/array.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/pair.h"
#include "nanobind/stl/tuple.h"
#include "nanobind/stl/variant.h"
#include "nanobind/stl/vector.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <pthread.h>
#include <string>
#include <unordered_map>

namespace nb = nanobind;
using namespace tegula;

constexpr size_t kParameterBytes = 8192, kMostParameters = 256;
constexpr size_t kScalarBytes = 8, kTensorMapBytes = 128;

/// A forked child cannot use what its parent had loaded.
static unsigned forks = 0;

/// Calls a function of the driver, all of which return a status.
template <typename... Arguments>
static int callDriver(uintptr_t function, Arguments... arguments) {
  return std::bit_cast<int (*)(Arguments...)>(function)(arguments...);
}

static nb::object call(nb::handle function) {
  PyObject *result = PyObject_CallNoArgs(function.ptr());
  if (!result)
    throw nb::python_error();
  return nb::steal(result);
}

namespace {
/// A parameter's recorded bytes, the number of the value that replaces them if any, what is added
/// to that, and whether it is narrowed from a double to a float.
using ParameterRecord = std::tuple<nb::bytes, std::optional<size_t>, int64_t, bool>;
/// The function; the grid, the block and the shared bytes; whether it is cooperative; whether it
/// starts early; and the parameters.
using LaunchRecord =
    std::tuple<uintptr_t, std::array<unsigned, 7>, bool, bool, std::vector<ParameterRecord>>;
/// A function that allocates, and a tensor such as it must give.
using AllocationRecord = std::pair<nb::callable, nb::handle>;
using NeighboursRecord = std::tuple<std::optional<size_t>, std::optional<size_t>, int64_t, int64_t>;

/// CUDA's `CUlaunchAttribute`, set to allow programmatic stream serialization.
struct EarlyStart {
  unsigned id = 6;
  alignas(8) std::array<int, 16> value{1};
};
/// CUDA's `CUlaunchConfig`.
struct LaunchConfig {
  std::array<unsigned, 7> extents;
  void *stream;
  EarlyStart *attributes;
  unsigned count;
};

/// The fields of `EntryPoints` in `_drivers/entry_points.py`.
struct Driver {
  explicit Driver(nb::handle entries)
      : launch(nb::cast<uintptr_t>(entries.attr("launch"))),
        launchCooperative(nb::cast<uintptr_t>(entries.attr("launch_cooperative"))),
        launchWithAttributes(nb::cast<uintptr_t>(entries.attr("launch_with_attributes"))),
        replaceAddress(nb::cast<uintptr_t>(entries.attr("replace_address"))),
        getCurrent(nb::cast<uintptr_t>(entries.attr("get_current"))),
        current(nb::cast<uint64_t>(entries.attr("current"))), fail(entries.attr("fail")) {}

  bool isCurrent() const {
    // HIP writes only the low half.
    uint64_t actual = 0;
    return callDriver(getCurrent, &actual) == 0 && actual == current;
  }

  int moveTensorMap(uint8_t *map, uint64_t address) const {
    // Bit 85 stays clear where `_launch/cuda.py` has cleared it.
    constexpr uint8_t kByte = 85 / 8, kOtherBits = ~(1 << 85 % 8) & 0xFF;
    uint8_t kept = map[kByte] | kOtherBits;
    int status = callDriver(replaceAddress, map, std::bit_cast<void *>(address));
    map[kByte] &= kept;
    return status;
  }

  uintptr_t launch, launchCooperative, launchWithAttributes, replaceAddress, getCurrent;
  uint64_t current;
  nb::object fail;
};

class Launch {
public:
  explicit Launch(const LaunchRecord &record) {
    std::vector<ParameterRecord> parameters;
    std::tie(function, extents, isCooperative, startsEarly, parameters) = record;
    for (const auto &[bytes, value, addend, isNarrowed] : parameters) {
      if (bytes.size() != kScalarBytes && bytes.size() != kTensorMapBytes)
        throw nb::value_error("a parameter is a scalar or a tensor map");
      size_t offset = (image.size() + bytes.size() - 1) / bytes.size() * bytes.size();
      image.resize(offset);
      image.append(bytes.c_str(), bytes.size());
      offsets.push_back(offset);
      if (value)
        patches.push_back({offset, *value, addend, isNarrowed, bytes.size() == kTensorMapBytes});
    }
  }

  bool fits(size_t valueCount) const {
    return image.size() <= kParameterBytes && offsets.size() <= kMostParameters &&
           std::ranges::all_of(patches, [&](const Patch &each) { return each.value < valueCount; });
  }

  /// Works on a copy of the parameters, so that threads may share a recording.
  int run(const Driver &driver, std::span<const uint64_t> values, void *stream) const {
    alignas(kTensorMapBytes) std::array<char, kParameterBytes> memory;
    std::array<void *, kMostParameters> pointers;
    std::memcpy(memory.data(), image.data(), image.size());
    for (size_t position = 0; position < offsets.size(); ++position)
      pointers[position] = &memory[offsets[position]];
    for (const Patch &patch : patches) {
      void *place = &memory[patch.offset];
      uint64_t bits = values[patch.value] + patch.addend;
      if (patch.isNarrowed)
        bits = std::bit_cast<uint32_t>(float(std::bit_cast<double>(bits)));
      if (!patch.isTensorMap)
        std::memcpy(place, &bits, sizeof bits);
      else if (int status = driver.moveTensorMap(static_cast<uint8_t *>(place), bits))
        return status;
    }
    if (startsEarly) {
      EarlyStart attribute;
      LaunchConfig config{extents, stream, &attribute, 1};
      return callDriver(driver.launchWithAttributes, &config, std::bit_cast<void *>(function),
                        pointers.data(), static_cast<void **>(nullptr));
    }
    auto launch = [&](uintptr_t entry, auto... extra) {
      auto [x, y, z, threadsX, threadsY, threadsZ, sharedBytes] = extents;
      return callDriver(entry, std::bit_cast<void *>(function), x, y, z, threadsX, threadsY,
                        threadsZ, sharedBytes, stream, pointers.data(), extra...);
    };
    return isCooperative ? launch(driver.launchCooperative)
                         : launch(driver.launch, static_cast<void **>(nullptr));
  }

private:
  struct Patch {
    size_t offset, value;
    int64_t addend;
    bool isNarrowed, isTensorMap;
  };

  uintptr_t function;
  std::array<unsigned, 7> extents;
  bool isCooperative, startsEarly;
  std::string image;
  std::vector<size_t> offsets;
  std::vector<Patch> patches;
};

/// The fields of `Duties` in `_launch/shortcuts.py`, but for the neighbours.
struct Duties {
  explicit Duties(nb::handle duties)
      : objections(nb::cast<std::vector<nb::callable>>(duties.attr("objections"))),
        objectionsToMarking(
            nb::cast<std::vector<nb::callable>>(duties.attr("objections_to_marking"))),
        variables(nb::cast<std::vector<Variable>>(duties.attr("variables"))),
        written(nb::cast<std::vector<size_t>>(duties.attr("written"))),
        markHistory(duties.attr("mark_history")) {}

  bool needPython(bool marks) const {
    auto objects = [](nb::handle objection) { return bool(nb::bool_(call(objection))); };
    auto differs = [](const Variable &variable) {
      const auto &[scope, name, usual] = variable;
      return PyDict_GetItem(scope.ptr(), name.ptr()) != usual.ptr();
    };
    return std::ranges::any_of(variables, differs) || std::ranges::any_of(objections, objects) ||
           (marks && std::ranges::any_of(objectionsToMarking, objects));
  }

  /// A module's dictionary, a name in it, and the object that it must stand for.
  using Variable = std::tuple<nb::dict, nb::str, nb::object>;
  std::vector<nb::callable> objections, objectionsToMarking;
  std::vector<Variable> variables;
  std::vector<size_t> written;
  nb::object markHistory;
};

struct Recording {
  /// An invalid object if the call is left to Python, in which case nothing has been launched.
  nb::object repeat(PyObject *arguments, Signature &signature) const {
    bool marks = !duties.markHistory.is_none() && needsGradient(arguments);
    if (forksBefore != forks || !driver.isCurrent() || duties.needPython(marks))
      return {};
    // This holds the scratch too, until it has been launched.
    nb::object made = nb::steal(PyTuple_New(allocations.size()));
    if (!made.is_valid())
      throw nb::python_error();
    for (size_t position = 0; position < allocations.size(); ++position) {
      PyObject *tensor = call(allocations[position].first).release().ptr();
      PyTuple_SET_ITEM(made.ptr(), position, tensor);
      std::optional<Placement> placement = placementOf(tensor);
      if (!placement || placement->kind != allocations[position].second ||
          !signature.addValue(placement->address))
        return {};
    }
    incrementVersions(arguments, duties.written);
    if (int status = launchAll(signature.values()))
      driver.fail(status);
    nb::object result = resultsOf(made);
    if (marks)
      duties.markHistory(nb::handle(arguments), result);
    return result;
  }

  int launchAll(std::span<const uint64_t> values) const {
    auto *stream = std::bit_cast<void *>(nb::cast<uintptr_t>(call(currentStream)));
    // A launch waits when the GPU's queue is full.
    nb::gil_scoped_release unlocked;
    for (const Launch &launch : launches)
      if (int status = launch.run(driver, values, stream))
        return status;
    return 0;
  }

  nb::object resultsOf(const nb::object &made) const {
    auto tensor = [&](size_t number) { return nb::borrow(PyTuple_GET_ITEM(made.ptr(), number)); };
    if (results.size() <= 1)
      return results.empty() ? nb::none() : tensor(results[0]);
    nb::list list;
    for (size_t number : results)
      list.append(tensor(number));
    return isTuple ? nb::object(nb::tuple(list)) : list;
  }

  Driver driver;
  nb::callable currentStream;
  Duties duties;
  std::vector<size_t> results;
  bool isTuple;
  /// Each with the kind of placement that the launches rely on.
  std::vector<std::pair<nb::callable, uint64_t>> allocations = {};
  std::vector<Launch> launches = {};
  unsigned forksBefore = forks;
};

/// The recordings of one kernel or operation. The interpreter's lock guards it.
class Shortcuts {
public:
  Shortcuts(std::vector<Freedom> freedoms, size_t capacity)
      : freedoms(std::move(freedoms)), capacity(capacity) {}

  nb::object repeat(const nb::tuple &arguments) const {
    Signature signature;
    if (!recordings.empty() && signature.read(arguments.ptr(), freedoms))
      // Another thread may clear the table meanwhile.
      if (std::shared_ptr<const Recording> recording = find(signature).value_or(nullptr))
        if (nb::object result = recording->repeat(arguments.ptr(), signature))
          return result;
    return nb::not_implemented();
  }

  bool lacks(const nb::tuple &arguments) const {
    Signature signature;
    return signature.read(arguments.ptr(), freedoms) && !find(signature);
  }

  void record(const nb::tuple &arguments, Recording recording,
              const std::vector<Neighbours> &neighbours,
              const std::vector<AllocationRecord> &allocations,
              const std::vector<LaunchRecord> &launches) {
    Signature signature;
    if (!signature.read(arguments.ptr(), freedoms))
      return;
    bool fits = std::ranges::all_of(recording.results,
                                    [&](size_t number) { return number < allocations.size(); });
    for (const auto &[allocate, sample] : allocations) {
      std::optional<Placement> placement = placementOf(sample.ptr());
      fits = fits && placement && signature.addValue(placement->address);
      recording.allocations.emplace_back(allocate, fits ? placement->kind : 0);
    }
    for (const LaunchRecord &launch : launches)
      fits = fits && recording.launches.emplace_back(launch).fits(signature.values().size());
    // Freeing a recording runs Python, so the old table goes only when this one is complete.
    Table old;
    if (recordings.size() >= capacity)
      old.swap(recordings);
    recordings[std::string(signature.key())].neighbours = neighbours;
    if (signature.addDistances(neighbours))
      recordings[std::string(signature.key())].recording =
          fits ? std::make_shared<Recording>(std::move(recording)) : nullptr;
  }

  /// The table is empty before any of Python's objects is freed.
  void clear() { Table().swap(recordings); }

private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void; // NOLINT(readability-identifier-naming)
  };
  /// Nothing for a call that has not been seen, and null for one that is too large to repeat.
  using Found = std::optional<std::shared_ptr<const Recording>>;
  struct Entry {
    /// Where some of them may meet, their distances extend the key to that of another entry.
    std::vector<Neighbours> neighbours;
    Found recording;
  };
  using Table = std::unordered_map<std::string, Entry, Hash, std::equal_to<>>;

  Found find(Signature &signature) const {
    size_t length = signature.key().size();
    auto entry = recordings.find(signature.key());
    if (entry != recordings.end() && !signature.addDistances(entry->second.neighbours))
      return nullptr;
    if (signature.key().size() != length)
      entry = recordings.find(signature.key());
    return entry == recordings.end() ? std::nullopt : entry->second.recording;
  }

  std::vector<Freedom> freedoms;
  size_t capacity;
  Table recordings;
};
} // namespace

/// `self._table.repeat(arguments)`, or else `self._call_in_full(arguments)`. A method in Python
/// would take a quarter of the time that a call spends outside the driver.
static PyObject *callOrRepeat(PyObject *, PyObject *const *given, Py_ssize_t count) {
  static PyObject *const kTable = PyUnicode_InternFromString("_table");
  static PyObject *const kCallInFull = PyUnicode_InternFromString("_call_in_full");
  nb::object table = count ? nb::steal(PyObject_GetAttr(given[0], kTable)) : nb::object();
  if (!table || !nb::isinstance<Shortcuts>(table)) {
    PyErr_SetString(PyExc_TypeError, "only a kernel can be called");
    return nullptr;
  }
  auto arguments = nb::steal<nb::tuple>(PyTuple_New(count - 1));
  if (!arguments.is_valid())
    return nullptr;
  for (Py_ssize_t position = 1; position < count; ++position)
    PyTuple_SET_ITEM(arguments.ptr(), position - 1, Py_NewRef(given[position]));
  try {
    nb::object result = nb::inst_ptr<Shortcuts>(table)->repeat(arguments);
    if (result.ptr() != Py_NotImplemented)
      return result.release().ptr();
  } catch (nb::python_error &error) {
    error.restore();
    return nullptr;
  } catch (const std::exception &error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
  return PyObject_CallMethodOneArg(given[0], kCallInFull, arguments.ptr());
}

NB_MODULE(_launcher, m) {
  // Torch's registries keep kernels until the process ends.
  nb::set_leak_warnings(false);
  pthread_atfork(nullptr, nullptr, [] { ++forks; });
  defineRunOnCpu(m);
  m.def("use_torch", useTorch);
  m.def("getenv", [](const char *name) -> nb::object {
    const char *value = std::getenv(name);
    return value ? nb::steal(PyUnicode_DecodeFSDefault(value)) : nb::none();
  });
  m.def("key_of", [](const nb::tuple &arguments) {
    Signature signature;
    return signature.read(arguments.ptr(), {})
               ? std::optional(nb::bytes(signature.key().data(), signature.key().size()))
               : std::nullopt;
  });
  auto *untyped = reinterpret_cast<void (*)()>(&callOrRepeat);
  static PyMethodDef call{"__call__", reinterpret_cast<PyCFunction>(untyped), METH_FASTCALL,
                          "Runs the kernel on its arguments, less the outputs."};
  m.attr("call_method") =
      nb::steal(PyInstanceMethod_New(nb::steal(PyCFunction_New(&call, nullptr)).ptr()));

  nb::class_<Shortcuts>(m, "Shortcuts")
      .def(nb::init<std::vector<Freedom>, size_t>())
      .def("repeat", &Shortcuts::repeat)
      .def("lacks", &Shortcuts::lacks)
      .def("clear", &Shortcuts::clear)
      .def("record", [](Shortcuts &self, const nb::tuple &arguments, nb::handle entries,
                        nb::callable stream, nb::handle duties,
                        const std::vector<AllocationRecord> &allocations,
                        const std::vector<LaunchRecord> &launches, std::vector<size_t> results,
                        bool isTuple) {
        Recording recording{Driver(entries), std::move(stream), Duties(duties), std::move(results),
                            isTuple};
        std::vector<Neighbours> neighbours;
        for (nb::handle pair : duties.attr("neighbours"))
          neighbours.push_back(std::make_from_tuple<Neighbours>(nb::cast<NeighboursRecord>(pair)));
        self.record(arguments, std::move(recording), neighbours, allocations, launches);
      });
}
