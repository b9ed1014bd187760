// The header of a .npy file is a Python dictionary with three keys.

#include "sb/Numerics/Npy.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/FormatVariadic.h"

using namespace sb;
using llvm::createStringError;
using llvm::StringRef;

constexpr StringRef magic = "\x93NUMPY";
constexpr bool isLittleEndian = std::endian::native == std::endian::little;
/// By `DType`. Two raw bytes are how ml_dtypes, and so JAX, saves bfloat16.
constexpr StringRef codes[] = {"f8", "f4", "f2", "V2", "i8", "i4", "i2",
                               "i1", "u8", "u4", "u2", "u1", "b1"};

static bool eat(StringRef &text, StringRef token) {
  text = text.ltrim();
  return text.consume_front(token);
}

static std::optional<StringRef> eatString(StringRef &text) {
  for (StringRef quote : {"'", "\""}) {
    if (!eat(text, quote) || !text.contains(quote))
      continue;
    StringRef contents;
    std::tie(contents, text) = text.split(quote);
    return contents;
  }
  return std::nullopt;
}

static bool eatShape(StringRef &text, Extents &shape) {
  constexpr size_t maxAxes = 64;
  if (!eat(text, "("))
    return false;
  while (!eat(text, ")")) {
    if (shape.size() == maxAxes ||
        text.consumeInteger(10, shape.emplace_back()))
      return false;
    eat(text, "L"); // Python 2
    if (!eat(text, ","))
      return eat(text, ")");
  }
  return true;
}

static llvm::Error setType(NpyHeader &header, StringRef description) {
  StringRef code = description.ltrim("<>|=");
  if (code.starts_with("O"))
    return createStringError("it holds Python objects, which are never "
                             "unpickled; save an array of numbers");
  header.isSwapped = description.starts_with(isLittleEndian ? ">" : "<");
  header.isComplex = code == "c8" || code == "c16";
  if (header.isComplex)
    code = code == "c8" ? "f4" : "f8";
  const auto *found = llvm::find(codes, code == "?" ? "b1" : code);
  if (found == std::end(codes))
    return createStringError("its dtype '" + description.take_front(40) +
                             "' is not a supported kind of number");
  header.dtype = static_cast<DType>(found - codes);
  return llvm::Error::success();
}

static llvm::Error parseDictionary(StringRef text, NpyHeader &header) {
  auto damaged = [] { return createStringError("its header is damaged"); };
  std::optional<StringRef> description;
  bool hasOrder = false, hasShape = false;
  if (!eat(text, "{"))
    return damaged();
  while (!eat(text, "}")) {
    std::optional<StringRef> key = eatString(text);
    bool isValid = key && eat(text, ":");
    if (isValid && key == "descr") {
      if (eat(text, "["))
        return createStringError("it holds records or objects, not numbers");
      description = eatString(text);
      isValid = description.has_value();
    } else if (isValid && key == "fortran_order") {
      header.isFortran = eat(text, "True");
      isValid = hasOrder = header.isFortran || eat(text, "False");
    } else {
      isValid = hasShape = isValid && key == "shape" && !hasShape &&
                           eatShape(text, header.shape);
    }
    if (!isValid)
      return damaged();
    eat(text, ",");
  }
  if (!description || !hasOrder || !hasShape)
    return damaged();
  return setType(header, *description);
}

llvm::Expected<NpyHeader> sb::parseNpyHeader(StringRef start) {
  StringRef text = start;
  if (!text.consume_front(magic) || text.size() < 6)
    return createStringError("it is not a .npy file");
  unsigned major = text.bytes_begin()[0];
  if (major < 1 || major > 3)
    return createStringError("it has .npy format version %u, not 1 to 3",
                             major);
  text = text.drop_front(2);
  size_t length = major == 1 ? llvm::support::endian::read16le(text.data())
                             : llvm::support::endian::read32le(text.data());
  text = text.drop_front(major == 1 ? 2 : 4);
  if (length > text.size())
    return createStringError("its header is cut short");
  NpyHeader header;
  header.dataOffset = start.size() - text.size() + length;
  if (llvm::Error error = parseDictionary(text.take_front(length), header))
    return error;
  if (header.isComplex)
    header.shape.push_back(2);
  return header;
}

void sb::writeNpy(TensorView view, llvm::ArrayRef<uint64_t> shape,
                  llvm::raw_ostream &stream) {
  bool widens = view.dtype == DType::BF16;
  std::string text = llvm::formatv(
      "{{'descr': '{0}{1}', 'fortran_order': False, 'shape': ({2}{3}), }",
      isLittleEndian ? '<' : '>',
      codes[llvm::to_underlying(widens ? DType::F32 : view.dtype)],
      llvm::make_range(shape.begin(), shape.end()),
      shape.size() == 1 ? "," : "");
  constexpr size_t preamble = 10, alignment = 64;
  text.resize(llvm::alignTo(preamble + text.size() + 1, alignment) - preamble,
              ' ');
  text.back() = '\n';
  stream << magic << '\1' << '\0';
  llvm::support::endian::write<uint16_t>(stream, text.size(),
                                         llvm::endianness::little);
  stream << text;
  if (!widens) {
    stream << view.getBytes();
    return;
  }
  std::vector<uint32_t> wide(std::min<size_t>(view.count, 1 << 16));
  for (size_t begin = 0; begin < view.count; begin += wide.size()) {
    TensorView block = view.slice(begin, wide.size());
    const auto *narrow = static_cast<const uint16_t *>(block.data);
    for (size_t i = 0; i < block.count; ++i)
      wide[i] = uint32_t(narrow[i]) << 16;
    stream << TensorView{wide.data(), DType::F32, block.count}.getBytes();
  }
}
