cmake_minimum_required(VERSION 3.16)
project(perfcore_user C)

find_package(perfcore REQUIRED)
add_executable(caller ../../../c-tests/packaging/caller.c)
target_link_libraries(caller PRIVATE perfcore::perfcore)
