// A TorchScript archive as plain data. LibTorch fills it in, from a library of
// its own, and the importer reads it; so neither needs the other's headers.

#ifndef SB_LIB_IMPORT_ARCHIVE_H
#define SB_LIB_IMPORT_ARCHIVE_H

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace sb::script {

/// An attribute of an object, or a constant in code.
struct Datum {
  enum Kind : uint8_t {
    Other,
    None,
    Bool,
    Int,
    Float,
    String,
    Function,
    Tensor,
    Object,
    List,
    Dict,
  };
  Kind kind = Other;
  /// For a tensor or an object, its index in the archive.
  int64_t integer = 0;
  double number = 0;
  std::string text;
  /// A dict's keys and values alternate.
  std::vector<Datum> items;
};

struct Tensor {
  std::vector<int64_t> shape;
  /// A `c10::ScalarType`.
  int64_t dtype = 0;
  bool requiresGrad = false;
  /// For a constant with no axes: a trace stores Python's numbers so.
  Datum number;
};

struct Attribute {
  std::string name;
  bool isParameter = false;
  Datum value;
};

struct Object {
  std::string className;
  bool isModule = false;
  std::vector<Attribute> attributes;
};

/// As much of a static type as the importer needs.
struct Type {
  enum Kind : uint8_t {
    Plain,   ///< Holds no tensor.
    Tensor,  ///< Is one.
    Tensors, ///< A container of tensors.
    Any,     ///< An object or a type variable, which may hold some.
  };
  Kind kind = Plain;
  bool optional = false;
};

struct Argument {
  std::string name;
  Type type;
  bool written = false;
};

/// As `sb::Frame`, but with strings of its own.
struct Place {
  std::string function, file;
  unsigned line = 0, column = 0, endLine = 0, endColumn = 0;
};

/// Numbered within its function.
struct Variable {
  size_t id = 0;
  Type type;
};

struct Block;

struct Node {
  /// "aten::add", and "Tensor".
  std::string kind, overload;
  std::vector<size_t> inputs;
  std::vector<Variable> outputs;
  std::vector<Block> blocks;
  /// The schema's, if there is one.
  std::vector<Argument> arguments;
  bool returnsTensors = false;
  /// The member that the node names, and the class that it makes or reads.
  std::string member, className;
  Datum constant;
  /// Innermost first: one place in a script, the whole stack in a trace.
  std::vector<Place> places;
  bool traced = false;
};

struct Block {
  std::vector<Variable> inputs;
  std::vector<Node> nodes;
  std::vector<size_t> outputs;
};

struct Function {
  std::vector<Argument> arguments;
  Block body;
};

struct Archive {
  /// The first object is the model.
  std::vector<Object> objects;
  std::vector<Tensor> tensors;
  /// By qualified name; a method's starts with its class's.
  std::map<std::string, Function> functions;
  /// By method, the inputs that it was traced with.
  std::map<std::string, std::vector<Datum>> examples;
  /// Custom operators that no loaded library defines.
  std::set<std::string> missingOps;
  /// Why the archive could not be read.
  std::string error;
};

} // namespace sb::script

/// The one entry point of the library that links LibTorch.
extern "C" void sbReadArchive(const char *data, size_t size,
                              sb::script::Archive *archive);

#endif
