# llama.cpp's side of the `llm:` rows. LLAMA_SOURCE is its folder. By default it builds for this processor.
cmake_minimum_required(VERSION 3.14)
project(peer C CXX)
set(BUILD_SHARED_LIBS OFF)
add_compile_options(-w)
add_subdirectory(${LLAMA_SOURCE} llama EXCLUDE_FROM_ALL)
add_executable(peer peer.cpp)
target_link_libraries(peer llama)
