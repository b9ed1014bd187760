# A project of its own:
#   cmake -S examples/embed -B embed -DCMAKE_PREFIX_PATH=PREFIX && cmake --build embed
cmake_minimum_required(VERSION 3.22)
project(embed LANGUAGES CXX)

find_package(sb REQUIRED)
add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE sb::Passes)
