// Calls a fitting network from C++, with neither PyTorch nor sbopt. export.py
// writes the header, the object file and the weights, and prints the same
// numbers as this does.

#include "fitting.h"

#include <cstdio>
#include <fstream>
#include <vector>

template <typename T>
static std::vector<T> read(std::istream &file, int64_t count) {
  std::vector<T> values(count);
  file.read(reinterpret_cast<char *>(values.data()), count * sizeof(T));
  return values;
}

int main(int argc, char **argv) {
  std::ifstream file(argc == 2 ? argv[1] : "", std::ios::binary);
  auto parameters = read<fitting_real>(file, fitting_parameter_size);
  auto head = read<double>(file, fitting_head_size);
  if (!file || file.peek() != EOF) {
    std::fprintf(stderr,
                 "usage: simulate WEIGHTS, as exported with fitting.h\n");
    return 1;
  }
  std::vector<fitting_real> packed(fitting_packed_size);
  fitting_pack(parameters.data(), packed.data());

  const int64_t atoms = 7;
  std::vector<fitting_real> descriptors(atoms * fitting_inputs);
  for (size_t i = 0; i < descriptors.size(); ++i)
    descriptors[i] = i % 17 / 8.0 - 1;
  std::vector<int64_t> types(atoms);
  for (int64_t atom = 0; atom < atoms; ++atom)
    types[atom] = atom % 2;

  std::vector<double> energy(atoms);
  std::vector<fitting_real> gradient(descriptors.size());
  std::vector<fitting_real> scratch(fitting_energy_and_gradient_scratch_size);
  if (fitting_energy_and_gradient(
          packed.data(), head.data(), descriptors.data(), types.data(),
          energy.data(), gradient.data(), scratch.data(), atoms)) {
    std::fprintf(stderr, "an atom's type is out of range\n");
    return 1;
  }
  for (int64_t atom = 0; atom < atoms; ++atom)
    std::printf("%.17g %.9g\n", energy[atom], gradient[atom * fitting_inputs]);
}
